/* Globals of many kinds. Built with -DLIBRARY it is the library, and with -DOTHER a second file of the program. */
#include "marks.h"

#if defined LIBRARY
int moved = 1, untouched = 2, reached = 3;
KEEP void in_library(void) { INSIDE(moved - 6); NO_TAIL_CALL(); }

#elif defined OTHER
static volatile int twin = 99;
int other(void) { return twin; }

#else
struct session { char padding[48]; int small, next; long id; const char *user; };
extern int moved;
void in_library(void);
int other(void);

const char *query = "select";
char buffer[200] = "text";
short negative = -7;
struct session session = {.small = -5, .next = 1, .id = 42, .user = "ann"}, *current = &session;
int shadowed = 1;
long calls;
__thread int own = 1;
static volatile int twin = 11;

KEEP int target(struct session *given, int shadowed, const char *nothing) {
    static volatile int inner = 12;
    INSIDE(inner - twin);
    query = "too late";
    return -2;
}

/* Its first instructions are those that a probe would like to slide over. */
KEEP void counting(void) { calls++; }

int main(int argc, char **argv) {
    if (argc > 1) memset(buffer, 'x', 199);
    moved = 7;
    target(&session, 2, NULL), in_library(), counting(), counting();
    return other() - 99;
}
#endif
