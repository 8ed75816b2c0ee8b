// Globals whose names are mangled.
#include <string>
#include "marks.h"

namespace db {
std::string query = "select";
struct Pool { static int size; };
int Pool::size = 8;
KEEP void target() { static volatile int inner = 12; INSIDE(inner - 11); }
}
namespace web { int query = 5, port = 80; }
namespace { volatile int hidden = 3; }

int main() { db::target(); return hidden - 3; }
