/* A signal breaks a read of a FIFO, which then runs again, fails, or is left by a jump. A last one comes in no syscall. */
#include "marks.h"
#include "asleep.h"
#include <fcntl.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

static int fifo;
static char *page;
static sigjmp_buf out;

KEEP void feeds(int number) { (void)!write(fifo, "abc", 3); NO_TAIL_CALL(); }
KEEP void returns(int number) { INSIDE(1); NO_TAIL_CALL(); }
KEEP void jumps(int number) { siglongjmp(out, 1); }

KEEP void allows(int number) { mprotect(page, 1, PROT_WRITE); NO_TAIL_CALL(); }

KEEP void fault(void) {
    page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, allows);
    *(volatile char *)page = 1;
}

KEEP void wait_for(void (*handler)(int), int flags, int signaller) {
    char bytes[8];
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    (void)!write(signaller, "", 1);
    if (!sigsetjmp(out, 1)) (void)!read(fifo, bytes, 8);
}

KEEP void target(int signaller) {
    wait_for(feeds, SA_RESTART, signaller);
    wait_for(returns, 0, signaller);
    wait_for(jumps, 0, signaller);
    INSIDE(100);
    fault();
    NO_TAIL_CALL();
}

static void *signal_main(void *requests) {
    char byte;
    while (recv((long)requests, &byte, 1, 0) > 0) {
        await_sleep(getpid(), SYS_read);
        syscall(SYS_tgkill, getpid(), getpid(), SIGUSR1);
    }
    return NULL;
}

int main(void) {
    int pair[2];
    pthread_t thread;
    mkfifo("fifo", 0600);
    fifo = open("fifo", O_RDWR);
    unlink("fifo");
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    pthread_create(&thread, NULL, signal_main, (void *)(long)pair[1]);
    target(pair[0]);
}
