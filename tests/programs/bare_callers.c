/* Awkward callers of a wrapper that returns straight after its syscall. The argument chooses one. Each dup fails. */
#include "marks.h"
#include <sys/mman.h>
#include <sys/time.h>

long bare(int argument, int number), dup_then_getppid(void);
void exit_before_table(void), execve_before_table(const char *path, int number), many_callers(void);
extern const unsigned char table[16], other_table[16];
#define FUNCTION(name, code) ".type " #name ", @function\n" #name ": " code "\n.size " #name ", . - " #name "\n"
__asm__(".text\n"
        FUNCTION(bare, "mov %rsi, %rax; mov $0, %esi; mov $0, %edx; syscall; ret")
        FUNCTION(neighbour, "ret")
        FUNCTION(dup_then_getppid, "mov $-1, %edi; mov $32, %esi; call bare; mov $110, %eax; syscall; mov $0, %edi; ret")
        FUNCTION(many_callers, ".rept 400; mov $-1, %edi; mov $32, %esi; call bare; .endr; mov $0, %edi; ret")
        FUNCTION(exit_before_table, "mov $0, %edi; mov $60, %esi; call bare; table: .fill 16, 1, 0x90")
        FUNCTION(execve_before_table, "call bare") "other_table: .fill 16, 1, 0x90\n");

static void (*work)(void);
static pthread_barrier_t start;
KEEP void target(void) { work(); NO_TAIL_CALL(); }
static void *run(void *unused) { pthread_barrier_wait(&start); target(); return NULL; }

static void run_on_threads(int count, void (*function)(void)) {
    pthread_t threads[count];
    work = function;
    pthread_barrier_init(&start, NULL, count);
    TIMES(count) pthread_create(&threads[i_], NULL, run, NULL);
    TIMES(count) pthread_join(threads[i_], NULL);
}

static volatile long handled;
static void on_alarm(int number) { handled++; }

static void among_signals(void) {
    long seen = -1;
    signal(SIGALRM, on_alarm);
    TIMES(50000) {
        if (seen != handled) {
            seen = handled;
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100 + seen % 37}, NULL);
        }
        dup_then_getppid();
    }
}

static void from_made_code(void) {
    const unsigned char calls_rdx[] = {0x50, 0xff, 0xd2, 0x59, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long (*call)(int, int, void *) = memcpy(page, calls_rdx, sizeof calls_rdx);
    TIMES(5) call(-1, SYS_dup, bare), dup_then_getppid();
}

static void replace_child(void) { execve_before_table("/bin/true", SYS_execve); }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "signals")) work = among_signals, target();
    if (!strcmp(argv[1], "made")) work = from_made_code, target();
    if (!strcmp(argv[1], "race")) run_on_threads(4, many_callers);
    if (!strcmp(argv[1], "exit")) run_on_threads(1, exit_before_table);
    if (!strcmp(argv[1], "execve")) {
        work = replace_child;
        if (!vfork()) target();
        wait(NULL);
    }
    TIMES(16) printf("%x%x", table[i_], other_table[i_]);
}
