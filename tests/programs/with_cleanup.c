/* Built as plain C, whose cleanups glibc reaches with a longjmp at the end of the unwinding. */
#include "deep.h"

static void clean(void *unused) { deep_and_sparse(); }

void with_cleanup(void (*work)(void)) {
    pthread_cleanup_push(clean, 0);
    work();
    pthread_cleanup_pop(0);
}
