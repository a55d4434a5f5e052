#pragma once

#include <memory>
#include <stdexcept>
#include <string_view>

#include "trapline/report.hpp"

namespace trapline::report {

/// Turns lines of a recording back into records. Equal stacks that it returns share their frames.
class RecordParser {
public:
    /// What is wrong with a line.
    struct Malformed : std::runtime_error {
        explicit Malformed(const std::string& flaw, bool is_no_json = false)
            : std::runtime_error(flaw), could_be_cut(is_no_json) {}
        bool could_be_cut;
    };

    /// What a `start` line says beside its `Start`.
    struct Header {
        std::uint64_t format = 1;
        SinkOptions options;
    };

    RecordParser();
    ~RecordParser();

    /// False for a type that this version does not know. `record`'s memory is reused. Throws `Malformed`.
    bool parse(std::string_view line, Record& record);

    /// Of the latest `start` line. If its format is newer than ours, the `Start` is empty.
    const Header& header() const noexcept;

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline::report
