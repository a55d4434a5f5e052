#include "hunt/analysis.hpp"

namespace trapline::hunt {

void Analysis::arm(Pid pid, Tid tid) {
    if (sampler_.may_trap(pid) && !is_held(tid)) sampler_.tracer().set_slots(tid, slots_of(pid, tid));
}

void Analysis::arm(Pid pid) {
    for (const Tid tid : sampler_.tracer().threads(pid)) arm(pid, tid);
}

}  // namespace trapline::hunt
