// Stops under functions whose C++ names are hard to get right.
#include "target.h"

#define INLINE __attribute__((always_inline)) inline
#define OUTLINE __attribute__((noinline))

volatile int sink;

namespace shop {
namespace {

INLINE void hidden() {
    __asm__ __volatile__(BREAKPOINT);  // @hidden
}

}  // namespace

template <typename T>
struct Store {
    INLINE void add(T amount) {
        hidden();
        sink = sink + amount;
    }
};

__attribute__((abi_tag("v2"))) OUTLINE int open(int amount) {
    Store<int>().add(amount);
    return sink;
}

}  // namespace shop

OUTLINE void serve(int amount) {
    struct Local {
        OUTLINE static int run(int value) { return shop::open(value) + 1; }
    };
    sink = Local::run(amount);
}

int main(int count, char**) {
    serve(count);
}
