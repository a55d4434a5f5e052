// C++ names, for a variable and on the stack.
#include "target.h"

namespace depot {

struct Gate {
    static inline volatile unsigned passed = 0;

    template <typename Count>
    OUTLINED void admit(Count count) {
        passed = count;
    }
};

}  // namespace depot

int main() {
    depot::Gate().admit(6);
    BARRIER();
}
