// Functions whose registers do not hold what their list of parameters suggests. In each, the answer is 42.
#include <string>
#include "marks.h"

// clang does not know noipa.
#undef KEEP
#define KEEP __attribute__((noipa, noinline))

struct Base { int number; };
struct Stream : virtual Base {
    KEEP Stream(int id, int mode) { INSIDE(1); }
};
struct File : Stream {
    File() : Stream(42, 1) {}
};
struct Widget { void draw() {} };

template <class... Rest> KEEP void packed(double level, Rest... rest) { INSIDE(1); }
KEEP void variadic(double level, const char *format, ...) { INSIDE(1); }
KEEP void method(void (Widget::*action)(), int id) { INSIDE(1); }
KEEP void unused_object(std::string text, long double level, int id) { INSIDE(1); }
KEEP std::string large_result(std::string text, int id) { INSIDE(1); return text; }
#ifdef __x86_64__
KEEP __attribute__((ms_abi)) void foreign(int first, int id) { INSIDE(1); }
#endif

int main() {
    Stream stream(42, 1);
    File file;
    packed(1, 42, 43), variadic(1, "", 42), method(&Widget::draw, 42), unused_object("", 1, 42), large_result("", 42);
#ifdef __x86_64__
    foreign(1, 42);
#endif
}
