/* A flood of labels that come once, and among the later ones a query that makes every fsync. */
#include "marks.h"

KEEP void target(const char *query, int syncs) { TIMES(syncs) fsync(-1); NO_TAIL_CALL(); }

int main(int argc, char **argv) {
    char query[32];
    TIMES(atoi(argv[1])) {
        sprintf(query, "select %d", i_);
        target(query, 0);
    }
    TIMES(13) target("insert 7 and 8", 5);
}
