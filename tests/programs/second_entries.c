/* Functions in assembly whose second instruction has another way in. Each is called 3 times, and entered there 7 more. */
#include "marks.h"

#ifdef __x86_64__
#define FIRST "xor %edi, %edi\n"
#define REST "push %rbx; mov $110, %eax; syscall; pop %rbx; ret\n"
#define ADDRESS_OF(label) "lea " label "(%rip), %rax; ret\n"
#define JUMP "jmp "
#else
#define FIRST "hint 34\n" /* bti c, which must stay as it is. */
#define REST "mov x8, 173; svc 0; ret\n"
#define ADDRESS_OF(label) "adr x0, " label "; ret\n"
#define JUMP "b "
#endif
#define BEGIN(name) ".p2align 4; .globl " name "; .type " name ", %function\n" name ":\n"
#define END(name) ".size " name ", . - " name "\n"
#define DESCRIBED(name, code) BEGIN(name) ".cfi_startproc\n" code ".cfi_endproc\n" END(name)

__asm__(".text\n"
        BEGIN("into_next") FIRST END("into_next") ".globl next; .type next, %function; next:\n" REST END("next")
        BEGIN("into_unsized") FIRST ".globl unsized; unsized:\n" REST
        DESCRIBED("into_nested", FIRST ".globl nested; .type nested, %function; nested:\n" REST END("nested"))
        DESCRIBED("into_label", FIRST ".globl label; label:\n" REST)
        DESCRIBED("into_taken", FIRST ".Ltaken:\n" REST)
        DESCRIBED("taken", ADDRESS_OF(".Ltaken"))
        DESCRIBED("into_joined", FIRST ".Ljoined:\n" REST)
        ".skip 2000\n"
        DESCRIBED("joined", JUMP ".Ljoined\n")
        ".skip 8192\n");

typedef void function(void);
function into_next, into_unsized, into_nested, into_label, into_taken, into_joined, next, unsized, nested, label, joined;
function *taken(void);
function *volatile firsts[] = {into_next, into_unsized, into_nested, into_label, into_taken, into_joined};
function *volatile seconds[] = {next, unsized, nested, label, NULL, joined};

int main(void) {
    seconds[4] = taken();
    for (int index = 0; index < 6; index++) {
        TIMES(3) firsts[index]();
        TIMES(7) seconds[index]();
    }
}
