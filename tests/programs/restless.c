/* Does one thing again and again, with seeded pauses: ./prog exec|exec-at-once|thread-exec|fork|vfork|dlopen|exit SEED
 * Between two turns, it answers a line with seven calls of three syscalls. All its other calls make one.
 * exit ends it soon after a tracer has come or, given a third argument, after a line has. */
#include "marks.h"
#include <dlfcn.h>
#include <poll.h>
#include <sys/mman.h>

enum { THREADS = 12, PAGE = 4096, FILLING = 0x5A, STATUS = 7 };

static char **arguments;
static unsigned seed;

KEEP void target(int k) { INSIDE(k); }

static int is(const char *mode) { return !strcmp(arguments[1], mode); }
static void fail(const char *why) { puts(why), exit(1); }
static void pause_up_to(int microseconds) { usleep(rand_r(&seed) % microseconds); }

static int answer(void (*function)(int)) {
    char key;
    if (!poll(&(struct pollfd){0, POLLIN}, 1, 0)) return 0;
    if (read(0, &key, 1) != 1) exit(0);
    TIMES(7) function(3);
    return puts("done"), fflush(stdout), 1;
}

static void *keep_calling(void *unused) {
    for (;;) target(1), usleep(5000);
    return 0;
}

static void *exec_again(void *unused) {
    char next[16];
    if (!is("exec-at-once")) pause_up_to(4000);
    snprintf(next, sizeof next, "%u", seed);
    execl(arguments[0], arguments[0], arguments[1], next, "again", NULL);
    return fail("exec failed"), unused;
}

static void have_child(int shares_memory) {
    int status;
    pid_t child = shares_memory ? vfork() : fork();
    if (!child) target(1), _exit(0);
    if (waitpid(child, &status, 0) != child) fail("no child");
    if (status) fail(strsignal(WTERMSIG(status)));
}

static void load_and_replace(void) {
    void *library = dlopen("./plugin.so", RTLD_NOW);
    if (!library) fail(dlerror());
    void (*function)(int) = dlsym(library, "target");
    answer(function);
    pause_up_to(1000);
    dlclose(library);
    char *place = (char *)((long)function & -getpagesize());
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(place, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0) != place) return;
    memset(place, FILLING, PAGE);
    pause_up_to(3000);
    TIMES(PAGE) if (place[i_] != FILLING) fail("the buffer that took the library's place was written to");
    munmap(place, PAGE);
}

static int is_traced(void) {
    char text[4096] = "";
    FILE *file = fopen("/proc/self/status", "r");
    return fread(text, 1, sizeof text - 1, file), fclose(file), !strstr(text, "TracerPid:\t0");
}

int main(int argc, char **argv) {
    pthread_t thread;
    arguments = argv, seed = strtoul(argv[2], 0, 10);
    if (argc == 3 || is("exit")) puts("ready"), fflush(stdout);
    TIMES(is("exec-at-once") ? 0 : is("dlopen") ? 1 : THREADS) pthread_create(&thread, 0, keep_calling, 0);
    if (is("exit")) {
        while (argc > 3 ? !answer(target) : !is_traced()) usleep(100);
        pause_up_to(1000 << seed % 6), exit(STATUS);
    }
    for (;;) {
        if (is("dlopen")) {
            load_and_replace();
            continue;
        }
        answer(target);
        if (is("exec") || is("exec-at-once")) exec_again(0);
        if (is("thread-exec")) pthread_create(&thread, 0, exec_again, 0), pthread_join(thread, 0);
        have_child(is("vfork"));
        pause_up_to(2000);
    }
}
