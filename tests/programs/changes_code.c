/* Calls `target`, and changes its own code, as each word that it reads says. It answers with what `target` returns. */
#include "marks.h"
#include <fcntl.h>
#include <sys/mman.h>

#define OWN_PAGE __attribute__((aligned(65536)))
#define SAYS(expected) !strcmp(word, expected)
#ifdef __x86_64__
static const unsigned char mock[] = {0xb8, 2, 0, 0, 0, 0xc3}; /* mov $2, %eax; ret */
#else
static const unsigned mock[] = {0x52800040, 0xd65f03c0}; /* mov w0, 2; ret */
#endif

extern char __executable_start[], etext[];

OWN_PAGE KEEP int target(void) {
    INSIDE(1);
    return 1;
}

OWN_PAGE static void overwrite(const void *code) {
    mprotect(target, getpagesize(), PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(target, code, sizeof mock);
    mprotect(target, getpagesize(), PROT_READ | PROT_EXEC);
    __builtin___clear_cache((char *)target, (char *)target + sizeof mock);
}

static void drop(void *code) { syscall(SYS_madvise, (long)code & -getpagesize(), getpagesize(), MADV_DONTNEED); }

static void *serve(void *unused) {
    char word[16], saved[sizeof mock];
    puts("ready"), fflush(stdout);
    while (scanf("%15s", word) == 1) {
        if (SAYS("drop")) drop(target);
        if (SAYS("drop-caller")) drop(serve);
        if (SAYS("drop-last-page")) drop(etext - 1);
        if (SAYS("remap"))
            mmap(target, getpagesize(), PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, open("/proc/self/exe", O_RDONLY),
                 (char *)target - __executable_start);
        if (SAYS("mock")) memcpy(saved, target, sizeof saved), overwrite(mock);
        if (SAYS("unmock")) overwrite(saved);
        if (SAYS("poke")) pwrite(open("/proc/self/mem", O_RDWR), mock, sizeof mock, (long)target);
        if (SAYS("fork") && fork()) wait(NULL), _exit(0);
        if (SAYS("kill")) raise(SIGKILL);
        printf("%d\n", target()), fflush(stdout);
    }
    exit(0);
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, serve, NULL);
    pthread_join(thread, NULL);
}

OWN_PAGE KEEP void in_the_last_page(void) {}
