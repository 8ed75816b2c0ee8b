/* For each line "N MILLISECONDS LABEL", it makes N calls that sleep so long, and answers. It reads the file that its
 * argument names, or else stdin. */
#include "marks.h"

KEEP void quick(void) {
    INSIDE(3);
    NO_TAIL_CALL();
}

KEEP void work(const char *label, int milliseconds) {
    if (milliseconds) usleep(milliseconds * 1000);
    else INSIDE(1);
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    int calls, milliseconds;
    char label[100];
    puts("ready"), fflush(stdout);
    FILE *orders = argc > 1 ? fopen(argv[1], "r") : stdin;
    while (fscanf(orders, "%d %d %99s", &calls, &milliseconds, label) == 3) {
        TIMES(calls) quick(), work(label, milliseconds);
        printf("done %d\n", calls), fflush(stdout);
    }
}
