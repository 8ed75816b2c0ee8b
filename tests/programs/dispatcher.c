/* Has the kernel send its syscalls to a handler while a flag is set: from the start if it has an argument, or else from
 * the line "on". At each line it makes a call with two real syscalls and three dispatched ones. After "spin" it waits
 * with the flag set, until the byte in the file "go" is not 0. Each answer counts the syscalls that the handler has seen. */
#include "marks.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static volatile char selector;
static volatile int own, foreign;

static void on_syscall(int number, siginfo_t *info, void *context) {
    selector = SYSCALL_DISPATCH_FILTER_ALLOW;
    info->si_syscall == SYS_getuid ? own++ : foreign++;
}

static void turn_on(void) {
    if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &selector)) puts("unsupported"), exit(0);
}

KEEP void dispatched(void) { OUTSIDE(1); }

KEEP void target(int count) {
    INSIDE(1);
    TIMES(count) selector = SYSCALL_DISPATCH_FILTER_BLOCK, dispatched();
    INSIDE(1);
}

int main(int argc, char **argv) {
    volatile char *go = mmap(0, 1, PROT_READ, MAP_SHARED, open("go", O_RDONLY), 0);
    int is_on = argc > 1;
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = on_syscall, .sa_flags = SA_SIGINFO}, 0);
    if (is_on) turn_on();
    setlinebuf(stdout), puts("ready");
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        if (!strcmp(line, "on\n")) turn_on(), is_on = 1;
        if (!strcmp(line, "spin\n")) {
            puts("spinning");
            for (selector = SYSCALL_DISPATCH_FILTER_BLOCK; !*go;) {}
            selector = SYSCALL_DISPATCH_FILTER_ALLOW;
        }
        target(3 * is_on);
        printf("%d own, %d foreign\n", own, foreign);
    }
}
