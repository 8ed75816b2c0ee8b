/* A 32-bit x86 program that needs no C library. It waits for input, then exits with status 3. */
void _start(void) {
    char byte;
    int result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(3), "b"(0), "c"(&byte), "d"(1));
    __asm__ volatile("int $0x80" : : "a"(1), "b"(3));
}
