/* It has CPython's symbols and claims to be VERSION, but its structures are of no version. */
#include <unistd.h>

const unsigned long Py_Version = VERSION;
struct { char cookie[8]; unsigned long version, free_threaded, rest[200]; } _PyRuntime = {"xdebugpy", VERSION, FREE};

__attribute__((noinline)) int _PyEval_EvalFrameDefault(void) { return getppid() < 0; }

int main(void) {
    for (int n = 0; n < 200; n++) _PyRuntime.rest[n] = (unsigned long)&_PyRuntime.rest[n * 7 % 100];
    return _PyEval_EvalFrameDefault();
}
