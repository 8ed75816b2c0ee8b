/* Frames that are hard to unwind without unwind data. Each path makes its own number of getppid calls. */
#include <alloca.h>

#include "marks.h"

#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static volatile int one = 1;

KEEP void leaf(int count) { INSIDE(count); NO_TAIL_CALL(); }
KEEP void large(void) { char buffer[20000]; USE(buffer); leaf(3); USE(buffer); }
KEEP void growing(void) { char *buffer = alloca(100 * one); USE(buffer); leaf(5); USE(buffer); }
KEEP void aligned(void) { _Alignas(64) char buffer[64]; USE(buffer); leaf(7); USE(buffer); }
KEEP void on_signal(int number) { leaf(11); NO_TAIL_CALL(); }
KEEP void signalled(void) { raise(SIGUSR1); NO_TAIL_CALL(); }
KEEP void *worker(void *unused) { leaf(13); NO_TAIL_CALL(); return unused; }

KEEP void choose(int which) {
    switch (which) {
        case 0: getuid(); break;
        case 1: leaf(17); break;
        case 2: getgid(); break;
        case 3: geteuid(); break;
        case 4: getegid(); break;
        case 5: getpid(); break;
        case 6: sync(); break;
    }
    USE(&which);
}

KEEP __attribute__((noreturn)) void finish(void) { leaf(19); _exit(0); }

KEEP void target(void) {
    large();
    growing();
    aligned();
    signalled();
    choose(one);
    NO_TAIL_CALL();
}

int main(void) {
    pthread_t thread;
    signal(SIGUSR1, on_signal);
    target();
    pthread_create(&thread, 0, worker, 0);
    pthread_join(thread, 0);
    finish();
}
