/* Three functions call one another at random. Each syscall's true path is printed, for the tree to be held to. */
#include "marks.h"
#include <alloca.h>

static char path[64];
static int left = 1500;
typedef void Step(int depth);
static Step a, b, c;

static inline __attribute__((always_inline)) void wander(char name, int depth) {
    static Step *const steps[] = {a, b, c};
    path[depth] = name;
    for (int turns = 0; left > 0 && (depth < 3 || turns < 4); turns++) {
        if (depth < 24 && rand() % 5 < 2) {
            steps[rand() % 3](depth + 1);
        } else if (rand() % 2) {
            printf("%.*s\n", depth + 1, path);
            INSIDE(1);
            left--;
        }
    }
}

static KEEP void a(int depth) { wander('a', depth); NO_TAIL_CALL(); }
static KEEP void b(int depth) { wander('b', depth); NO_TAIL_CALL(); }
static KEEP void c(int depth) {
    volatile char *room = alloca(16 * (1 + rand() % 3));
    wander('c', depth);
    *room = 0;
}
KEEP void target(void) { a(0); NO_TAIL_CALL(); }

int main(void) { target(); }
