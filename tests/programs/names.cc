// Each function makes its own number of syscalls, and is called once.
#include "marks.h"
#include <string>

namespace shop {
KEEP void put(int) { INSIDE(1); }
KEEP void put(const char *) { INSIDE(2); }
template <class T> KEEP void wrap(T) { INSIDE(sizeof(T) == 1 ? 3 : 4); }
struct Cart {
    KEEP Cart() { INSIDE(5); }
    KEEP std::string name() const { INSIDE(6); return ""; }
    KEEP int operator*(int) { INSIDE(7); return 0; }
    KEEP bool operator<(int) { INSIDE(8); return 0; }
    KEEP void operator()(int) { INSIDE(9); }
};
namespace { KEEP void hidden() { INSIDE(10); } }
}

int main() {
    shop::put(1), shop::put(""), shop::wrap('a'), shop::wrap(1L);
    shop::Cart cart;
    cart.name(), (void)(cart * 1), (void)(cart < 1), cart(1), shop::hidden();
}
