/* Each thread makes its first call while its child, which had its thread pointer, may still be on its way to exec. */
#include "marks.h"
#include <spawn.h>

static char *self;
KEEP void target(pid_t child) { waitpid(child, 0, 0); INSIDE(3); }

static void *spawn_and_call(void *unused) {
    pid_t child;
    if (posix_spawn(&child, self, 0, 0, (char *[]){self, "child", 0}, environ)) abort();
    target(child);
    return 0;
}

int main(int argc, char **argv) {
    pthread_t thread;
    self = argv[0];
    TIMES(argc > 1 ? 0 : 40) pthread_create(&thread, 0, spawn_and_call, 0), pthread_join(thread, 0);
}
