/* Starts the first process of a PID namespace, which makes a call and then does what the argument says. The kernel
 * shields such a process from any signal but a fault's. Prints how it ended. */
#include "marks.h"
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

static int *volatile nowhere;

KEEP void target(int *address) {
    INSIDE(2);
    *address = 1;
}

static void *crash(void *unused) { return target(nowhere), unused; }
static void do_nothing(int number) {}

static int first(void *how) {
    pthread_t thread;
    if (!strcmp(how, "raise")) return target(&(int){0}), raise(SIGSEGV), raise(SIGTERM), 7;
    if (!strcmp(how, "bus")) nowhere = mmap(0, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0);
    if (!strcmp(how, "ignored")) signal(SIGSEGV, SIG_IGN);
    if (!strcmp(how, "handled-once")) sysv_signal(SIGSEGV, do_nothing);
    if (!strcmp(how, "thread")) pthread_create(&thread, 0, crash, 0), pthread_join(thread, 0);
    crash(0);
    return 0;
}

int main(int argc, char **argv) {
    int status;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (unshare(CLONE_NEWUSER | CLONE_NEWPID)) return puts("unsupported"), 0;
    if (!fork()) _exit(getpid() == 1 ? first(argv[1]) : 1);
    wait(&status);
    printf("%d\n", WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status));
}
