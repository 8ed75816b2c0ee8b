/* A mail server's queue, in miniature. Every 10 ms it looks after four domains. One has mail waiting and
 * a relay that is down, so each visit dials the relay again; the first also opens the log.
 *
 *     mail_queue [ROUNDS]
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define VISIBLE __attribute__((noinline))

struct domain {
    const char *name;
    int waiting;
};

VISIBLE void make_nonblocking(int descriptor)
{
    int flags = fcntl(descriptor, F_GETFL);
    fcntl(descriptor, F_SETFL, flags | O_NONBLOCK);
}

VISIBLE int dial_relay(void)
{
    struct sockaddr_un relay = {AF_UNIX, "no-such-relay"};
    int connection = socket(AF_UNIX, SOCK_STREAM, 0), on = 1;
    make_nonblocking(connection);
    setsockopt(connection, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    int result = connect(connection, (struct sockaddr *)&relay, sizeof relay);
    close(connection);
    return result;
}

VISIBLE void log_deferral(const char *name)
{
    static int journal = -1;
    if (journal < 0)
        journal = open("/dev/null", O_WRONLY);
    if (write(journal, name, strlen(name)) < 0)
        abort();
}

VISIBLE void maintain(struct domain *domain)
{
    if (domain->waiting && dial_relay() < 0)
        log_deferral(domain->name);
}

int main(int argc, char **argv)
{
    struct domain domains[] = {{"busy.example", 3}, {"calm.example"}, {"idle.example"}, {"quiet.example"}};
    for (int rounds = argc > 1 ? atoi(argv[1]) : 3; rounds--; usleep(10000))
        for (int index = 0; index < 4; index++)
            maintain(&domains[index]);
}
