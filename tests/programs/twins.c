/* Pairs of functions with the same code, which a compiler or a linker may fold; and two that only look like it. */
#include <stdio.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
/* Long enough that gcc does not inline it. */
#define WORK(tag) for (int n = 0; n < rounds; n++) { getppid(); fsync(-tag); if (getuid() == 54321) printf("%d %d", n, rounds); } \
    close(-tag); dup(-tag); getpid()

KEEP void global_one(int rounds) { WORK(1); }
KEEP void global_two(int rounds) { WORK(1); }
KEEP static void local_one(int rounds) { WORK(2); }
KEEP static void local_two(int rounds) { WORK(2); }
void plain_one(int rounds) { WORK(3); }
void plain_two(int rounds) { WORK(3); }

KEEP void aliased(int rounds) { WORK(4); }
void nickname(int) __attribute__((alias("aliased")));
KEEP void wrapped(int rounds) { WORK(5); }
KEEP void wrapper(int rounds) { wrapped(rounds); }

int main(int count, char **arguments) {
    global_one(count), global_two(count), local_one(count), local_two(count), plain_one(count), plain_two(count);
    nickname(count), wrapper(count);
    write(1, "done\n", 5);
}
