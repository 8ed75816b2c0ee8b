/* Makes ten calls of three syscalls, after it has changed, by its argument, something that the agent relies on. */
#include "marks.h"
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#ifdef __x86_64__
#define GETPPID "mov $110, %eax; syscall; ret"
#else
#define GETPPID "mov x8, 173; svc 0; ret"
#endif
#ifdef AS_CODE
__asm__(".pushsection to_copy, \"ax\"; .balign 4; .type model, %function; model: " GETPPID
        "; .size model, . - model; .popsection");
#else
__asm__(".pushsection to_copy, \"a\"; .balign 4;" GETPPID "; .popsection");
#endif
extern char __start_to_copy[], __stop_to_copy[];

static void write_nothing(void) { if (write(1, "", 0)) abort(); }
static void (*step)(void) = write_nothing;
static void on_signal(int number) {}

static void copy_code(int protection) {
    char *page = mmap(0, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, __start_to_copy, __stop_to_copy - __start_to_copy);
    __builtin___clear_cache(page, page + 4096);
    step = (void (*)(void))page;
}

KEEP void target(void) { TIMES(3) step(); NO_TAIL_CALL(); }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "copies")) copy_code(PROT_READ | PROT_WRITE | PROT_EXEC);
    if (!strcmp(argv[1], "personality")) personality(READ_IMPLIES_EXEC), copy_code(PROT_READ | PROT_WRITE);
    if (!strcmp(argv[1], "counter")) prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
    if (!strcmp(argv[1], "strict")) prctl(PR_SET_SECCOMP, 1);
    if (!strcmp(argv[1], "queue")) {
        signal(SIGWINCH, on_signal), signal(SIGURG, on_signal), signal(SIGCHLD, on_signal);
        setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0});
    }
    TIMES(10) target();
    syscall(SYS_exit, 0);
}
