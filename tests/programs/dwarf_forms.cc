// A record behind a pointer, a local class and a lambda. In each function, the answer is 42.
#include <unistd.h>

// clang does not know noipa.
#define KEEP __attribute__((noipa, noinline))

struct Peer { const char *name; short port; };
struct Request { Peer peer; long id; };

KEEP void member(Request *request) { close(request->id); }

int main() {
    Request request{{"edge", 80}, 42};
    member(&request);
    struct Local {
        static KEEP void nested(int id) { close(id); }
    };
    Local::nested(42);
    [&request](int id) KEEP { close(id); }(42);
}
