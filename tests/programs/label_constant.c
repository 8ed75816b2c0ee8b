/* Every caller passes the same descriptor, so gcc makes a clone that has no such argument. */
#include <unistd.h>

static __attribute__((noinline)) int target(int fd, int size) { return write(fd, "ab", size); }

int main(int argc, char **argv) { return target(-42, argc) + target(-42, argc + 1) + 2; }
