/* Syscalls with paths that cannot be read, and under frames that lead nowhere. SIGSEGV is blocked, so that the kernel
 * would reset its handler at any fault, even one that a tracer hides. */
#include "marks.h"
#include <sys/mman.h>

static void on_fault(int number) { _exit(3); }
static char *pages; /* One that can be read, one that is forbidden, one that is unmapped, and one of a file. */
static int file;

KEEP void wild_paths(void) {
    char *paths[] = {NULL, (char *)8, pages + 65536 - 5, pages + 65536, pages + 2 * 65536, pages + 3 * 65536, (char *)-1};
    TIMES(7) syscall(SYS_faccessat, -100, paths[i_], 0), syscall(SYS_write, 99, paths[i_], 20);
}

KEEP void inner(void) { INSIDE(1); NO_TAIL_CALL(); }

/* Its caller's frame pointer and its return address are wild for the length of one syscall. */
KEEP void wild_frame(void *frame_pointer, void *return_address) {
    void *volatile *record = __builtin_frame_address(0), *saved[] = {record[0], record[1]};
    record[0] = frame_pointer ?: (void *)record;
    record[1] = return_address ?: saved[1];
    inner();
    record[0] = saved[0], record[1] = saved[1];
}

KEEP void between(void *frame_pointer, void *return_address) { wild_frame(frame_pointer, return_address); NO_TAIL_CALL(); }

KEEP void target(void) {
    wild_paths();
    TIMES(3) between(pages + i_ * 65536 + 64, NULL), between(pages + i_ * 65536 + 64, pages + i_ * 65536 + 64);
    between(NULL, NULL), between((void *)-8, (void *)-8);
    mprotect(pages, 65536, PROT_NONE);
    (void)!ftruncate(file, 0);
    wild_paths();
}

int main(void) {
    sigset_t blocked;
    struct sigaction action;
    pages = mmap(NULL, 4 * 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(pages, 'x', 65536);
    mprotect(pages + 65536, 65536, PROT_NONE);
    (void)!write(file = memfd_create("short", 0), "name", 4);
    mmap(pages + 3 * 65536, 65536, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0);
    munmap(pages + 2 * 65536, 65536);
    signal(SIGSEGV, on_fault), signal(SIGBUS, on_fault);
    sigemptyset(&blocked), sigaddset(&blocked, SIGSEGV), sigaddset(&blocked, SIGBUS), sigprocmask(SIG_BLOCK, &blocked, NULL);
    target();
    sigaction(SIGSEGV, NULL, &action), printf("%d\n", action.sa_handler == on_fault);
    sigaction(SIGBUS, NULL, &action), printf("%d\n", action.sa_handler == on_fault);
}
