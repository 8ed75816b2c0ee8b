/* No-ops that look like padding, since they follow a return, but that an indirect jump leads to. Beside them is a
 * return address with no room for a long jump. The argument says how the indirect jump finds its way. */
#include "marks.h"

KEEP void target(void) { INSIDE(2); }
long by_address(long), by_distance(long), by_label(long), by_pointer(long), by_stride(long);

/* Each case takes 16 bytes, and returns its number. Case 0 makes the call. */
#define CASE(name, n) ".L" name #n ": .nops 8; .nops 2; mov $" #n ", %eax; ret\n"
#define SWITCH(name, jump) \
    ".text; .p2align 9, 0xcc; .type " name ", @function\n" name ": " jump "\n.p2align 4, 0xcc\n" \
    ".L" name "0: .nops 8; push %rdi; call target; pop %rax; ret\n" \
    CASE(name, 1) CASE(name, 2) CASE(name, 3) ".size " name ", . - " name "\n"
#define TABLE(name, word, base) \
    ".section .data.rel.ro; .p2align 3\n.L" name "_table:\n.irp n, 0, 1, 2, 3\n" word " .L" name "\\n" base "\n.endr\n"

__asm__(SWITCH("by_address", "lea .Lby_address_table(%rip), %rax; jmp *(%rax,%rdi,8)")
        TABLE("by_address", ".quad", "")
        SWITCH("by_distance", "lea .Lby_distance_table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax")
        TABLE("by_distance", ".long", " - .Lby_distance_table")
        SWITCH("by_label", "lea .Lby_label_table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax;"
                           "lea .Lby_label0(%rip), %rdx; add %rdx, %rax; jmp *%rax")
        TABLE("by_label", ".long", " - .Lby_label0")
        SWITCH("by_pointer", "mov .Lpointer(%rip), %rax; jmp *(%rax,%rdi,8)")
        ".data; .Lpointer: .quad .Lby_pointer_table\n"
        TABLE("by_pointer", ".quad", "")
        SWITCH("by_stride", "lea .Lby_stride0(%rip), %rax; shl $4, %edi; add %rdi, %rax; jmp *%rax")
        ".text; .p2align 9, 0xcc");

int main(int argc, char **argv) {
    long (*const ways[])(long) = {by_address, by_distance, by_label, by_pointer, by_stride};
    const char *names[] = {"address", "distance", "label", "pointer", "stride"};
    int way = 0;
    while (strcmp(names[way], argv[1])) way++;
    TIMES(28) printf("%ld", ways[way](i_ % 4));
}
