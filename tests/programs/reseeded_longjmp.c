/* Overwrites AT_RANDOM, as Go's runtime and newer glibc do, and then leaves each call with a longjmp. */
#include "marks.h"
#include <setjmp.h>
#include <sys/auxv.h>

static jmp_buf buffer;

KEEP void target(void) { INSIDE(1); longjmp(buffer, 1); }

int main(int argc, char **argv) {
    memset((void *)getauxval(AT_RANDOM), 0x5A, 16);
    for (puts("ready"), fflush(stdout); getchar() != EOF; puts("done"), fflush(stdout))
        for (volatile int calls = 0; calls < 5; calls++) {
            if (!setjmp(buffer)) target();
            OUTSIDE(1);
        }
}
