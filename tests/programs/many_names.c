/* One function with 21 names, all of which start with "name_". */
#include "marks.h"

#define ALIAS(n) void name_##n(void) __attribute__((alias("name_0")));
#define FIVE(n) ALIAS(n##1) ALIAS(n##2) ALIAS(n##3) ALIAS(n##4) ALIAS(n##5)

KEEP void name_0(void) { INSIDE(2); }
FIVE(1) FIVE(2) FIVE(3) FIVE(4)

int main(void) {
    TIMES(7) name_45();
}
