// The output of the commands that print either text or JSON Lines.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/outputs.hpp"
#include "report/json.hpp"

namespace trapline::cli {

class JsonLines {
public:
    /// Ends the record before, and starts one of that type, for the caller to add keys to.
    report::JsonWriter record(std::string_view type);
    std::string take();

private:
    void end_record();

    std::string done_;
    std::string open_;
};

class Printer {
public:
    Printer(const OutputOptions& options, bool starts_command)
        : destinations_(open_outputs(options, starts_command)) {}

    /// Writes to each output the form that it wants, at once. `text` gives whole lines.
    void print(const std::function<std::string(bool colour)>& text,
               const std::function<void(JsonLines&)>& json);
    void close();

private:
    std::vector<Destination> destinations_;
};

}  // namespace trapline::cli
