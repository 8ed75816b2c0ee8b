/* Functions of the program's own with the names of those that c2sys watches. No header, which would declare libc's. */
#define OWN(name) LINKAGE __attribute__((noipa)) long name(long first, void *second, void *third) { return first; }

int getppid(void);

OWN(ptrace) OWN(prctl) OWN(swapcontext) OWN(setcontext) OWN(jump_fcontext) OWN(longjmp) OWN(siglongjmp)
OWN(sigaction) OWN(sigprocmask) OWN(pthread_sigmask) OWN(clone) OWN(syscall)
static __attribute__((noipa)) long _Unwind_SetIP(long first, void *second, void *third) { return first; }
LINKAGE long execute(long first, void *second, void *third) __asm__("runtime.execute");
OWN(execute)

long (*volatile own[])(long, void *, void *) = {
    ptrace, prctl, swapcontext, setcontext, jump_fcontext, longjmp, siglongjmp,
    sigaction, sigprocmask, pthread_sigmask, clone, syscall, _Unwind_SetIP, execute,
};

__attribute__((noipa)) void target(void) {
    for (unsigned index = 0; index < sizeof own / sizeof *own; index++)
        for (long first = 0; first < 6; first++) own[index](first, 0, 0);
    getppid();
    __asm__ volatile("");
}

int main(void) {
    for (int calls = 0; calls < 5; calls++) target();
}
