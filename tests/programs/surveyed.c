/* Threads, a child and a wait, each in a function of its own. With an argument, the child also calls exec. */
#include "marks.h"

KEEP void startup(void) { INSIDE(37); NO_TAIL_CALL(); }
KEEP void sync_once(void) { fdatasync(-1); NO_TAIL_CALL(); }
KEEP void commit(void) { TIMES(3) sync_once(); NO_TAIL_CALL(); }
KEEP void checkpoint(void) { TIMES(60) sync_once(); NO_TAIL_CALL(); }
KEEP void *scan(void *unused) { INSIDE(30); return unused; }
KEEP void in_child(void) { INSIDE(11); NO_TAIL_CALL(); }
KEEP void rest(void) { usleep(50000); NO_TAIL_CALL(); }

int main(int argc, char **argv) {
    pthread_t threads[4];
    startup();
    TIMES(4) pthread_create(&threads[i_], 0, scan, 0);
    TIMES(80) commit();
    TIMES(4) pthread_join(threads[i_], 0);
    checkpoint();
    rest();
    if (fork()) return wait(0) < 0;
    in_child();
    if (argc > 1) execl("/bin/true", "true", NULL);
}
