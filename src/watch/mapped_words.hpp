// Telling the addresses among words that have no type, so that they can be shown in hex.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "trapline/records.hpp"

namespace trapline::watch {

class MappedWords {
public:
    /// Is the value of `hit` before or after it an address that its process has mapped? If so, sets `shown`
    /// to the hit with that value in hex as its text.
    bool show_in_hex(const Hit& hit, Hit& shown);

private:
    struct Mappings {
        std::vector<Range> ranges;
        std::uint64_t read_ns = 0;
        bool has_ended = false;
    };

    bool is_mapped(Pid pid, const Value& value);

    std::map<Pid, Mappings> processes_;
};

}  // namespace trapline::watch
