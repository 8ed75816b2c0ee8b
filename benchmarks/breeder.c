/* Keeps starting threads and children, and checks each. For each line of input, it lets more of every kind run, and
 * prints "ok" or what has gone wrong. With `files`, more threads write files and read them back, without a pause. */
#include "marks.h"
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdatomic.h>

enum { FORK, FORK_AND_EXEC, SPAWN, KINDS };
enum { ANSWER = 7, STARTERS = 2, SCRIBES = 3, DEEPEST = 24 };

static _Atomic(const char *) harm;
static atomic_long sigchlds, stray_signal, children, threads[STARTERS], copies[SCRIBES];
static char *child_command[] = {NULL, "child", NULL};

KEEP long target(long count) {
    long sum = 0;
    TIMES(count) sum += syscall(SYS_getppid) > 0;
    return sum;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    if (number != SIGCHLD) stray_signal = number;
    else if (info->si_code == CLD_EXITED || info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED) sigchlds++;
    else harm = "a SIGCHLD for a child that had not ended";
}

/* A fault or a trap is left to kill it. */
static void catch_signals(void) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (int number = 1; number < NSIG; number++)
        if (number != SIGSEGV && number != SIGBUS && number != SIGILL && number != SIGFPE && number != SIGTRAP)
            sigaction(number, &action, NULL);
}

static int child_status(void) {
    long answer = target(ANSWER);
    return stray_signal ? 1 : answer;
}

static void *work(void *count) { return (void *)target((long)count); }

static void *start_threads(void *counter) {
    for (;; ++*(atomic_long *)counter) {
        pthread_t thread;
        void *result;
        if (pthread_create(&thread, NULL, work, (void *)ANSWER) || pthread_join(thread, &result))
            harm = "a thread could not be started";
        else if ((long)result != ANSWER)
            harm = "a thread had the wrong result";
        usleep(200);
    }
}

static pid_t start_child(int kind) {
    pid_t pid;
    if (kind == SPAWN) return posix_spawn(&pid, child_command[0], NULL, NULL, child_command, environ) ? -1 : pid;
    if ((pid = fork())) return pid;
    if (kind == FORK_AND_EXEC) execv(child_command[0], child_command);
    _exit(kind == FORK ? child_status() : 1);
}

/* One at a time, so that no two SIGCHLDs are merged. */
static void *start_children(void *unused) {
    for (;; children++) {
        int status;
        pid_t pid = start_child(children % KINDS);
        if (pid < 0 || waitpid(pid, &status, 0) != pid) harm = "a child could not be started or awaited";
        else if (WIFSIGNALED(status)) harm = "a child was killed by a signal";
        else if (WEXITSTATUS(status) != ANSWER) harm = "a child had the wrong result, or a signal that nobody sent";
        for (int tries = 0; sigchlds <= children && tries < 20000; tries++) usleep(100);
        if (sigchlds != children + 1) harm = sigchlds > children ? "a SIGCHLD too many" : "a SIGCHLD was lost";
    }
}

static void copy_through_file(const char *name, long text) {
    long copy = 0;
    int file = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || write(file, &text, sizeof text) != sizeof text) harm = "a file could not be written";
    else if (lseek(file, 0, SEEK_CUR) != sizeof text) harm = "a write was lost, or made twice";
    else if (pread(file, &copy, sizeof copy, 0) != sizeof copy || copy != text) harm = "a file had the wrong text";
    else if (close(file) || unlink(name)) harm = "a file could not be closed or removed";
    else if (!access(name, F_OK) || errno != ENOENT) harm = "a look-up had the wrong error";
}

/* Each depth is another stack, and each frame holds a value that must outlast the syscalls. */
KEEP long descend(int depth, const char *name, long text) {
    volatile long kept = text + depth;
    if (!depth) copy_through_file(name, text);
    long below = depth ? descend(depth - 1, name, text) : 0;
    return below + (kept == text + depth);
}

/* Names keep coming that a tracer has not seen. */
static void *copy_files(void *counter) {
    for (long round = 0;; round = ++*(atomic_long *)counter) {
        char name[64];
        snprintf(name, sizeof name, "copy.%d.%d.%ld", getpid(), gettid(), round % 5000);
        if (descend(round % DEEPEST, name, round) != round % DEEPEST + 1) harm = "a frame has lost its value";
    }
}

static void await_more(atomic_long *counter) {
    for (long goal = *counter + 2 * KINDS; *counter < goal && !harm;) usleep(1000);
}

int main(int argc, char **argv) {
    catch_signals();
    if (argc > 1 && !strcmp(argv[1], "child")) return child_status();
    int scribes = argc > 1 ? SCRIBES : 0;
    child_command[0] = argv[0];
    pthread_t thread;
    TIMES(STARTERS) pthread_create(&thread, NULL, start_threads, &threads[i_]);
    pthread_create(&thread, NULL, start_children, NULL);
    TIMES(scribes) pthread_create(&thread, NULL, copy_files, &copies[i_]);
    while (getchar() != EOF) {
        TIMES(STARTERS) await_more(&threads[i_]);
        TIMES(scribes) await_more(&copies[i_]);
        await_more(&children);
        if (stray_signal) printf("signal %ld, which nobody sent\n", (long)stray_signal);
        else puts(harm ? harm : "ok");
        fflush(stdout);
    }
    _exit(0);
}
