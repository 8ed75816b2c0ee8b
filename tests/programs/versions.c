/* A library with two versions of one name, an alias, and a symbol of size 0. */
#include "marks.h"

#ifdef LIBRARY
KEEP void old_target(void) { INSIDE(1); }
KEEP void new_target(void) { INSIDE(2); }
__asm__(".symver old_target, target@V1\n.symver new_target, target@@V2");
void nickname(void) __attribute__((alias("new_target")));
KEEP __attribute__((visibility("hidden"))) void three(void) { INSIDE(3); }
#ifdef __x86_64__
__asm__(".text\n.globl sizeless\nsizeless: jmp three");
#else
__asm__(".text\n.globl sizeless\nsizeless: b three");
#endif
#else
void target(void), first(void), nickname(void), sizeless(void);
__asm__(".symver first, target@V1");
int main(void) { first(), target(), nickname(), sizeless(); }
#endif
