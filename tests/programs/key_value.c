/* kv_put makes two syscalls and kv_get one. With an argument, kv_put syncs where it would have sought. */
#include "marks.h"

static int syncs;

KEEP void make_durable(void) { fsync(-1); NO_TAIL_CALL(); }
KEEP void kv_put(void) { syncs ? make_durable() : (void)lseek(-1, 0, SEEK_END); INSIDE(1); NO_TAIL_CALL(); }
KEEP void kv_get(void) { INSIDE(1); }

int main(int argc, char **argv) {
    syncs = argc > 1;
    TIMES(4) kv_put(), kv_get();
}
