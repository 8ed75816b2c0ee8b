// Calls on boost.context's fibers, which move between threads. The last call of each is unwound by its destructor.
#include "marks.h"
#include <boost/context/fiber.hpp>
#include <thread>
#include <vector>

using boost::context::fiber;

struct Guard {
    ~Guard() { INSIDE(1); }
};

extern "C" KEEP void target(fiber &scheduler) {
    Guard guard;
    INSIDE(2);
    scheduler = std::move(scheduler).resume();
}

int main() {
    std::vector<fiber> fibers;
    TIMES(3) fibers.emplace_back([](fiber &&scheduler) -> fiber {
        for (;;) {
            target(scheduler);
            OUTSIDE(1);
        }
    });
    TIMES(4) for (fiber &each : fibers) {
        auto resume = [&] { each = std::move(each).resume(); OUTSIDE(1); };
        if (i_ % 2) std::thread(resume).join(); else resume();
    }
}
