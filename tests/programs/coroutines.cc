// Five requests to each coroutine. Each makes one syscall, suspends, and makes two more.
#include <utility>
#include <coroutine>
#include <type_traits>
#include <unistd.h>

template <class Start> struct task {
    struct promise_type {
        task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        Start initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<promise_type> handle;
};

#define KEEP __attribute__((noinline))
#define SERVE getppid(); co_await std::suspend_always{}; getppid(); getppid()

KEEP task<std::suspend_always> lazy(int) { SERVE; }
KEEP task<std::suspend_always> lazy(const char *) { SERVE; }
// Its first part runs in the call that starts it.
KEEP task<std::suspend_never> eager(int) { SERVE; }

template <class Task> KEEP void finish(Task task) {
    while (!task.handle.done()) task.handle.resume();
    task.handle.destroy();
}

int main() {
    for (int request = 0; request < 5; request++) finish(lazy(request)), finish(lazy("")), finish(eager(request));
}
