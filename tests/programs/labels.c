/* Arguments of many kinds, and text that would do damage in a terminal or a page. */
#include "marks.h"

struct peer { short port; unsigned is_busy : 1, level : 3; char code[3], after; const char *name; };
struct request { double weight; struct peer *peer; struct peer inline_peer; };

KEEP int target(double scale, struct request *request, const char *text, signed char small, long a, long b, long c,
                long d, long e, long stacked) {
    INSIDE(1);
    return -2;
}

KEEP void hostile(const char *text) __asm__("\"</script><img src=x onerror=alert(1)>;x\"");
KEEP void hostile(const char *text) { INSIDE(1); NO_TAIL_CALL(); }
KEEP void named(const char *text) { hostile(text); NO_TAIL_CALL(); }

int main(int argc, char **argv) {
    struct peer peer = {-80, 1, 5, {'a', 'b', 'c'}, 'd', "edge"};
    struct request request = {1.5, &peer, peer};
    target(1, &request, "plain", -3, 0, 0, 0, 0, 0, 77);
    char text[200] = {0};
    if (argc > 1) TIMES(atoi(argv[1])) sprintf(text, "%d", i_), named(text);
    if (argc > 1) return 0;
    pthread_setname_np(pthread_self(), "a\033[2J\nb");
    named("</script><script>alert(1)</script>"), named("\033[2J\n\"\\\xff"), named(0), named((char *)8);
    named(memset(text, 'x', 199));
}
