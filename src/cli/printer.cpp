#include "cli/printer.hpp"

#include <utility>

namespace trapline::cli {

report::JsonWriter JsonLines::record(std::string_view type) {
    end_record();
    report::JsonWriter json(open_);
    json.open('{').key("type").string(type);
    return json;
}

std::string JsonLines::take() {
    end_record();
    return std::exchange(done_, {});
}

void JsonLines::end_record() {
    if (!open_.empty()) done_ += std::exchange(open_, {}) + "}\n";
}

void Printer::print(const std::function<std::string(bool)>& text,
                    const std::function<void(JsonLines&)>& json) {
    for (Destination& each : destinations_) {
        JsonLines lines;
        if (each.format == Format::json) json(lines);
        each.output.write(each.format == Format::json ? lines.take() : text(each.colour));
        each.output.flush();
    }
}

void Printer::close() {
    for (Destination& each : destinations_) each.output.close();
}

}  // namespace trapline::cli
