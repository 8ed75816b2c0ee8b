// Built twice. Only the file with -DHOME has the vtable, and so only its DWARF has the members.
#include <unistd.h>

namespace web {
struct Job { virtual void run(); int id = 42; };
}

#ifdef HOME
void web::Job::run() {}
#else
void target(web::Job *job) { getppid(); }
int main() { web::Job job; target(&job); }
#endif
