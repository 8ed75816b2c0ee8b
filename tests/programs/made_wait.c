/* One call waits for 0.3 s in code of the program's own making, while a child's end sends it an ignored signal. */
#include "marks.h"
#include <sys/epoll.h>
#include <sys/mman.h>

/* mov %rcx, %r10; mov $SYS_epoll_wait, %eax; syscall; ret */
static const unsigned char code[] = {0x49, 0x89, 0xca, 0xb8, SYS_epoll_wait, 0, 0, 0, 0x0f, 0x05, 0xc3};
static int (*made)(int, struct epoll_event *, int, int);

KEEP int target(int epoll) {
    int result = made(epoll, &(struct epoll_event){0}, 1, 300);
    NO_TAIL_CALL();
    return result;
}

static int is_asleep(pid_t pid) {
    char path[40], text[8] = "";
    sprintf(path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%*d %*s %1s", text) != 1) _exit(1);
    fclose(file);
    return *text == 'S';
}

int main(void) {
    void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    made = memcpy(page, code, sizeof code);
    if (!fork()) {
        while (!is_asleep(getppid())) sched_yield();
        _exit(0);
    }
    printf("%d\n", target(epoll_create1(0)));
}
