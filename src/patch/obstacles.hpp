// What is not patched, since that could harm the program or give a wrong answer. Each check throws
// `Obstacle`.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "control/process.hpp"
#include "patch/catalogue.hpp"
#include "patch/remote.hpp"
#include "resolve/range_set.hpp"

namespace trapline::patch {

/// Why nothing can be patched on this machine; empty if there is no such reason.
std::string machine_obstacle();

void check_process(control::Process& process, const Remote& remote);

/// The one range that the writer hits. Needs no stop.
std::shared_ptr<resolve::WatchedRange> range_written(const resolve::RangeSet& ranges, const Writer& writer);
/// A byte for `PatchTarget::probe`.
Address unwatched_byte_near(const resolve::RangeSet& ranges, Address address);

/// May that page be replaced by shared memory? `threads` are the registers of all of them.
void check_page(Pid pid, Address page, std::span<const arch::Registers> threads);

/// Tells which instructions must stay where they are. It looks at each module once.
class CodeChecker {
public:
    void check(control::Process& process, Range site);

private:
    struct Facts {
        debuginfo::LoadedModule loaded;
        std::vector<Range> fixed_code;
        std::vector<Range> critical_sections;
    };

    static Facts examine(control::Process& process, const debuginfo::LoadedModule& loaded);

    std::vector<Facts> modules_;
};

}  // namespace trapline::patch
