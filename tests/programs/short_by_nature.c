/* Transfers that end short untraced too, with an ignored signal pending as they do. To go on would block for ever. */
#include "blocking.h"

static char bytes[1 << 20];

KEEP long target(struct call call) { return make(&call); }

/* The kernel sends the signal from within the very syscall that fills the pipe. */
static int announcing_pipe(void) {
    int end = pipe_end(1);
    fcntl(peer, F_SETOWN, getpid()), fcntl(peer, F_SETSIG, SIGURG), fcntl(peer, F_SETFL, O_ASYNC);
    return end;
}

int main(void) {
    alarm(15);
    int file = file_with(bytes, sizeof bytes), impatient = announcing_pipe();
    fcntl(impatient, F_SETFL, O_NONBLOCK);
    printf("write %ld\n", target(CALL(write, impatient, bytes, sizeof bytes)));
    printf("sendfile %ld\n", target(CALL(sendfile, announcing_pipe(), file, 0, sizeof bytes)));
    printf("splice %ld\n", target(CALL(splice, file, 0, announcing_pipe(), 0, sizeof bytes)));
}
