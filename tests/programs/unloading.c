/* One thread calls from more places than the program has padding for, while another reloads a library. */
#include "marks.h"
#include <dlfcn.h>

static volatile int sum, rounds;
KEEP int target(void) { INSIDE(1); return 1; }
#define TEN(code) code code code code code code code code code code

static void *caller(void *unused) {
    for (; rounds < 20; rounds++) { TEN(TEN(sum += target(); sum += target();)) }
    return 0;
}

int main(void) {
    pthread_t thread;
    void *library = dlopen("./plugin.so", RTLD_NOW);
    pthread_create(&thread, 0, caller, 0);
    while (rounds < 20) {
        for (int seen = rounds; rounds == seen && seen < 20;) sched_yield();
        dlclose(library);
        library = dlopen("./plugin.so", RTLD_NOW);
    }
    pthread_join(thread, 0);
    printf("%d\n", sum);
}
