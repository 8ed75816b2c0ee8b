/* Each of argv[1] look-ups has a path of its own, and one of 4,096 stacks. All the while a thread waits in a read. */
#include "marks.h"
#include <fcntl.h>
#include <sys/stat.h>

static void look_up(int number, int depth);
KEEP void left(int number, int depth) { look_up(number, depth); NO_TAIL_CALL(); }
KEEP void right(int number, int depth) { look_up(number, depth); NO_TAIL_CALL(); }

static inline __attribute__((always_inline)) void look_up(int number, int depth) {
    char path[32];
    if (depth < 12) return (number >> depth & 1 ? left : right)(number, depth + 1);
    sprintf(path, "missing-%d", number);
    syscall(SYS_faccessat, AT_FDCWD, path, 0);
}

KEEP void target(int count) { TIMES(count) look_up(i_, 0); }

KEEP void *patient(void *descriptor) {
    char bytes[8];
    return (void *)syscall(SYS_read, descriptor, bytes, 8);
}

int main(int argc, char **argv) {
    pthread_t thread;
    mkfifo("fifo", 0600);
    long fifo = open("fifo", O_RDWR);
    pthread_create(&thread, NULL, patient, (void *)fifo);
    target(atoi(argv[1]));
    (void)!write(fifo, "done", 4);
    pthread_join(thread, NULL);
}
