/* For each line, it makes a call and spawns a child, which opens the FIFO "gate" before its exec.
 * Until someone opens the other end, the child runs in this memory, and no signal but SIGKILL wakes the parent. */
#include "marks.h"
#include <fcntl.h>
#include <spawn.h>

KEEP void target(void) { INSIDE(1); }

int main(int argc, char **argv) {
    posix_spawn_file_actions_t actions;
    if (argc > 1) return 0;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "gate", O_RDONLY, 0);
    puts("ready"), fflush(stdout);
    while (getchar() != EOF) {
        int child, status = -1;
        target();
        if (!posix_spawn(&child, argv[0], &actions, 0, (char *[]){argv[0], "child", 0}, environ)) wait(&status);
        target();
        printf("status %d\n", status), fflush(stdout);
    }
}
