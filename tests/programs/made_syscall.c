/* Makes code with a syscall instruction in it, in the way and at the time that the arguments say. At each line it makes
 * a call that has one syscall in the C library and two in that code. */
#include "marks.h"
#include <sys/mman.h>

#ifdef __x86_64__
static const unsigned char code[] = {0x6a, SYS_getpgid, 0x58, 0x31, 0xff, 0x0f, 0x05, 0xc3};
#else
static const unsigned code[] = {0xd2800008 | SYS_getpgid << 5, 0xd2800000, 0xd4000001, 0xd65f03c0};
#endif

enum { SIZE = 1 << 16, WRITABLE = PROT_READ | PROT_WRITE, RUNNABLE = PROT_READ | PROT_EXEC };
static char in_program[SIZE] __attribute__((aligned(SIZE))), *how, *blank;
static void (*volatile made)(void);
static volatile int is_wanted;

/* Room among the program's own code, as some interpreters keep. */
extern char in_text[];
__asm__(".text; .p2align 16\nin_text: .skip 1 << 16");

static void make(void) {
    char *page = in_program;
    if (!strcmp(how, "file")) {
        int file = memfd_create("code", 0);
        if (write(file, code, sizeof code) < 0) abort();
        page = mmap(0, SIZE, RUNNABLE, MAP_SHARED, file, 0);
    } else if (!strcmp(how, "text")) {
        mprotect(page = in_text, SIZE, WRITABLE), mprotect(memcpy(page, code, sizeof code), SIZE, RUNNABLE);
    } else if (!strcmp(how, "writable")) {
        page = memcpy(blank, code, sizeof code);
    } else if (!strcmp(how, "blank")) {
        mprotect(page = blank, SIZE, WRITABLE), mprotect(memcpy(page, code, sizeof code), SIZE, RUNNABLE);
    } else {
        if (strcmp(how, "bss")) page = mmap(0, SIZE, WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(memcpy(page, code, sizeof code), SIZE, RUNNABLE);
    }
    if (!strcmp(how, "moved")) {
        char *place = mmap(0, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        page = mremap(page, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, place);
    }
    __builtin___clear_cache(page, page + sizeof code);
    made = (void (*)(void))page;
}

static void *make_when_wanted(void *unused) {
    while (!is_wanted) sched_yield();
    return make(), unused;
}

KEEP void target(int has_maker) {
    INSIDE(1);
    is_wanted = 1;
    while (!made) if (!has_maker) make();
    TIMES(2) made();
}

int main(int argc, char **argv) {
    how = argv[1];
    if (!strcmp(how, "blank")) blank = mmap(0, SIZE, RUNNABLE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(how, "writable")) blank = mmap(0, SIZE, RUNNABLE | WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(argv[2], "early")) make();
    int has_maker = !strcmp(argv[2], "meanwhile") && !pthread_create(&(pthread_t){0}, 0, make_when_wanted, 0);
    setlinebuf(stdout), puts("ready");
    while (getchar() != EOF) {
        if (!made && !strcmp(argv[2], "between")) make();
        target(has_maker), puts("done");
    }
}
