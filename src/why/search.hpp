// One search, in the reruns of one baseline.
#pragma once

#include "why/chain.hpp"

namespace trapline::why {

class Search {
public:
    Search(Command& command, const Symptom& symptom, bool with_checkpoints);

    /// Throws `Diverged` or `Interrupted`.
    void run();

    /// Fills in the symptom, the causes and the arguments for `watch`, as far as the search has got. Returns
    /// whether one cause is blamed.
    bool tell(Explanation& explanation);

    /// Starts one more run, and leaves it stopped just after the blamed write and untraced.
    Pid stop_at_culprit();

private:
    Cause cause_of(const Link& link);

    Command& command_;
    const Symptom& symptom_;
    Program& program_;
    Timeline timeline_;
    Windows windows_{timeline_, program_};
    Slicer slicer_{timeline_, windows_, program_};
    Pointers pointers_{slicer_, program_};
    Blocks blocks_{timeline_, windows_, slicer_, program_};
    Evidence evidence_{timeline_, slicer_, pointers_, blocks_, program_};
    Chain chain_;
    std::string text_;
};

}  // namespace trapline::why
