/* Links every function of the C library that c2sys watches. */
#include "marks.h"
#include <sched.h>
#include <setjmp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

void *volatile linked[] = {ptrace, prctl, clone, syscall, sigaction, pthread_sigmask, longjmp};

int main(void) { return !linked[0]; }
