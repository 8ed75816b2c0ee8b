/* Syscalls that a return follows at once, with no room for a jump: those of musl that can be cancelled, and our own.
 * Each fails. With an argument, a timer's signals land among them. Prints whether the thread was seldom stopped. */
#include "marks.h"
#include <sys/resource.h>
#include <sys/time.h>

long bare_dup(int), popping_fsync(int);
__asm__(".text\n"
        ".type bare_dup, @function\n"
        "bare_dup: mov $32, %eax; syscall; ret\n"
        ".size bare_dup, . - bare_dup\n"
        ".type popping_fsync, @function\n"
        "popping_fsync: push %rbx; push %rbp; mov $74, %eax; syscall; pop %rbp; pop %rbx; ret\n"
        ".size popping_fsync, . - popping_fsync\n"
        ".type neighbour, @function\n"
        "neighbour: ret\n"
        ".size neighbour, 1\n");

static volatile long handled;
static void on_alarm(int number) { handled++; }

KEEP void target(void) {
    char byte;
    if (read(-1, &byte, 1) >= 0 || bare_dup(-1) + bare_dup(-2) != -18 || popping_fsync(-1) != -9) abort();
}

int main(int argc, char **argv) {
    signal(SIGALRM, on_alarm);
    long seen = -1;
    TIMES(20000) {
        if (argc > 1 && seen != handled) {
            seen = handled;
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 40 + seen % 37}, NULL);
        }
        target();
    }
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    printf("%d\n", argc > 1 || usage.ru_nvcsw < 10000);
}
