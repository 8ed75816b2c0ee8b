/* On request, waits for good for a lock that it holds itself. */
#include "marks.h"
#include <fcntl.h>
#include <sys/file.h>

KEEP void take_lock(void) { flock(open("lock", O_CREAT, 0600), LOCK_EX); NO_TAIL_CALL(); }

int main(void) {
    take_lock();
    puts("ready");
    fflush(stdout);
    getchar();
    puts("stuck");
    fflush(stdout);
    take_lock();
    NO_TAIL_CALL();
}
