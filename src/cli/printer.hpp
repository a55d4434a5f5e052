// The output of the commands that print either text or JSON Lines.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/outputs.hpp"

namespace trapline::cli {

class Printer {
public:
    Printer(const OutputOptions& options, bool starts_command)
        : destinations_(open_outputs(options, starts_command)) {}

    /// Writes to each output the form that it wants, at once. Both give whole lines.
    void print(const std::function<std::string(bool colour)>& text,
               const std::function<std::string()>& json) {
        for (Destination& each : destinations_) {
            each.output.write(each.format == Format::json ? json() : text(each.colour));
            each.output.flush();
        }
    }

    void close() {
        for (Destination& each : destinations_) each.output.close();
    }

private:
    std::vector<Destination> destinations_;
};

}  // namespace trapline::cli
