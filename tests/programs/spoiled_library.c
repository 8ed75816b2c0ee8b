/* Calls into a library that the loader could read, and nobody can after it. Built three times: as that library, as an
 * auditor that spoils the file once it is mapped, and as the program. */
#include "marks.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>

#if defined LIBRARY
void own_syscall(void) {
#ifdef __x86_64__
    long number = SYS_getppid;
    __asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11");
#else
    __asm__ volatile("mov x8, %0; svc 0" : : "i"(SYS_getppid) : "x0", "x8");
#endif
}
#elif defined AUDITOR
unsigned la_version(unsigned version) { return version; }

unsigned la_objopen(struct link_map *map, Lmid_t space, uintptr_t *cookie) {
    if (strstr(map->l_name, "spoiled.so") && write(open(map->l_name, O_WRONLY), "?", 1) != 1) abort();
    return 0;
}
#else
KEEP void target(void (*own_syscall)(void)) { TIMES(3) own_syscall(); }

int main(void) {
    void *own_syscall = dlsym(dlopen("./spoiled.so", RTLD_NOW), "own_syscall");
    TIMES(5) target(own_syscall);
}
#endif
