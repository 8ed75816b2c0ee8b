/* The plugin is loaded into two namespaces at once; with an argument, only after a line of input. */
#include "marks.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    if (argc > 1) puts("ready"), fflush(stdout), getchar();
    void (*first)(int) = dlsym(dlopen("./plugin.so", RTLD_NOW), "target");
    void (*second)(int) = dlsym(dlmopen(LM_ID_NEWLM, "./plugin.so", RTLD_NOW), "target");
    TIMES(3) first(2), second(3);
    return first == second;
}
