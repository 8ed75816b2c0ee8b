/* Python as pyenv builds it: a small program, with the interpreter in the library that LIBPYTHON names. */
#include <dlfcn.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    void *library = dlopen(getenv("LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL);
    int (*run)(int, char **) = library ? dlsym(library, "Py_BytesMain") : 0;
    return run ? run(argc, argv) : 1;
}
