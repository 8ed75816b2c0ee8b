/* Calls the function until a line comes, and then does each thing that makes an agent call up its tracer. */
#include "marks.h"
#include <dlfcn.h>
#include <setjmp.h>

static jmp_buf back;
static volatile int has_line;

KEEP void target(int jump) {
    INSIDE(2);
    if (jump) longjmp(back, 1);
}

static void *call_until_line(void *unused) {
    do target(0); while (!has_line);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, call_until_line, NULL);
    puts("ready");
    fflush(stdout);
    for (int letter; (letter = getchar()) != EOF && letter != 'q';) {
        if (letter != '\n') continue;
        puts("done");
        fflush(stdout);
    }
    has_line = 1;
    pthread_join(thread, NULL);
    if (!setjmp(back)) target(1);
    if (!dlopen("libm.so.6", RTLD_NOW)) return 1;
    signal(SIGTRAP, SIG_IGN);
    pthread_create(&thread, NULL, call_until_line, NULL);
    pthread_join(thread, NULL);
    int status = 1;
    if (!fork()) _exit(call_until_line(NULL) != NULL);
    wait(&status);
    return status;
}
