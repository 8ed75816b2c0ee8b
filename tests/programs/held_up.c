/* Threads that are idle for far longer than any job takes, beside jobs that are held up as the argument says. */
#include "marks.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { JOBS = 7, DELAY = 30000 };
static const char *how;
static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER, table = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_job = PTHREAD_COND_INITIALIZER;
static int jobs, backend, to_rival[2], from_rival[2], done[2];
static char byte;

#define IS(name) !strcmp(how, name)
#define SEND(to) (void)!write(to, &byte, 1)
#define RECEIVE(from) (read(from, &byte, 1) == 1)

KEEP void pause_a_while(void) { usleep(DELAY); NO_TAIL_CALL(); }
KEEP void update_table(void) { pthread_mutex_lock(&table); pthread_mutex_unlock(&table); NO_TAIL_CALL(); }
KEEP void update_file(void) { int file = open("lock", O_CREAT, 0600); flock(file, LOCK_EX); close(file); NO_TAIL_CALL(); }
KEEP void ask_backend(void) { SEND(backend); (void)RECEIVE(backend); NO_TAIL_CALL(); }
KEEP void run_child(void) { if (fork()) wait(0); else _exit(usleep(DELAY)); NO_TAIL_CALL(); }

KEEP void poll_backend(void) {
    SEND(backend);
    poll(&(struct pollfd){backend, POLLIN}, 1, -1);
    (void)RECEIVE(backend);
    NO_TAIL_CALL();
}

KEEP void handle(void) {
    if (IS("pause_a_while")) pause_a_while();
    if (IS("update_table")) update_table();
    if (IS("update_file")) update_file();
    if (IS("ask_backend")) ask_backend();
    if (IS("poll_backend")) poll_backend();
    if (IS("run_child")) run_child();
    NO_TAIL_CALL();
}

KEEP void take_job(void) {
    pthread_mutex_lock(&queue);
    while (!jobs) pthread_cond_wait(&has_job, &queue);
    jobs--;
    pthread_mutex_unlock(&queue);
    NO_TAIL_CALL();
}

KEEP void *worker(void *unused) { for (;;) { take_job(); handle(); SEND(done[1]); } }
KEEP void nap(void) { usleep(DELAY / 3); NO_TAIL_CALL(); }
KEEP void *housekeeper(void *unused) { for (;;) { nap(); getppid(); } }

/* Holds both locks as each job begins, and for a while after. */
KEEP void *rival(void *unused) {
    int file = open("lock", O_CREAT, 0600);
    while (RECEIVE(to_rival[0])) {
        pthread_mutex_lock(&table);
        flock(file, LOCK_EX);
        SEND(from_rival[1]);
        poll(0, 0, DELAY / 1000);
        flock(file, LOCK_UN);
        pthread_mutex_unlock(&table);
    }
    return 0;
}

static void start_backend(void) {
    struct sockaddr_un address = {AF_UNIX, "backend"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink("backend");
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) abort();
    if (!fork()) {
        for (int client = accept(listener, 0, 0); RECEIVE(client); SEND(client)) poll(0, 0, DELAY / 1000);
        _exit(0);
    }
    backend = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(backend, (void *)&address, sizeof address)) abort();
}

int main(int argc, char **argv) {
    pthread_t thread;
    how = argv[1];
    if (pipe(to_rival) || pipe(from_rival) || pipe(done)) abort();
    start_backend();
    TIMES(3) pthread_create(&thread, 0, worker, 0);
    pthread_create(&thread, 0, housekeeper, 0);
    pthread_create(&thread, 0, rival, 0);
    TIMES(JOBS) {
        SEND(to_rival[1]);
        (void)RECEIVE(from_rival[0]);
        pthread_mutex_lock(&queue);
        jobs++;
        pthread_cond_signal(&has_job);
        pthread_mutex_unlock(&queue);
        (void)RECEIVE(done[0]);
        usleep(DELAY);
    }
}
