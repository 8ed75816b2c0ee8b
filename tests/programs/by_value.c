/* Records passed and returned by value, and a private function whose first argument an optimiser drops. */
#include "marks.h"

struct pair { long first, second; };
struct large { long words[5]; };

KEEP struct large target(struct pair pair, int count, struct large large) {
    INSIDE(1);
    return (struct large){{pair.first + pair.second + count + large.words[0]}};
}

static __attribute__((noinline)) int private(int unused, int *pointer, int kept) {
    INSIDE(1);
    return *pointer + kept;
}

int main(int argc, char **argv) {
    int number = argc + 40;
    target((struct pair){5, 6}, 7, (struct large){{8}});
    return private(argc + 10, &number, argc + 20) + private(argc + 10, &number, argc + 20) != 124;
}
