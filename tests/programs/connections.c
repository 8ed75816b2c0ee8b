/* Serves itself argv[1] connections on loopback, and one on a unix socket. With argv[2], it is in a sandbox. */
#include "marks.h"
#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/un.h>

static int listen_at(void *address, socklen_t size) {
    int listener = socket(*(sa_family_t *)address, SOCK_STREAM, 0);
    if (bind(listener, address, size) || listen(listener, 8) || getsockname(listener, address, &size)) abort();
    return listener;
}

KEEP void target(int listener, void *address, socklen_t size) {
    char bytes[8];
    int client = socket(*(sa_family_t *)address, SOCK_STREAM, 0);
    if (connect(client, address, size)) abort();
    int served = accept(listener, NULL, NULL);
    if (write(client, "ask", 3) + read(served, bytes, 8) + write(served, "reply", 5) + read(client, bytes, 8) != 16) abort();
    close(served), close(client);
}

/* Whatever the agent might use to name a descriptor is fatal. */
static void enter_sandbox(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_readlinkat, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getsockopt, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigprocmask, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){7, rules})) abort();
}

int main(int argc, char **argv) {
    struct sockaddr_in port = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un path = {AF_UNIX, "door"};
    unlink("door");
    int on_port = listen_at(&port, sizeof port), on_path = listen_at(&path, sizeof path);
    if (argc > 2) enter_sandbox();
    target(on_path, &path, sizeof path);
    TIMES(atoi(argv[1])) target(on_port, &port, sizeof port);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    fprintf(stderr, "port %d, sleeps %ld\n", ntohs(port.sin_port), usage.ru_nvcsw);
}
