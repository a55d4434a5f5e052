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

void Printer::for_each_output(const std::function<void(Destination&)>& action) {
    for (auto each = destinations_.begin(); each != destinations_.end();) {
        try {
            action(*each);
            ++each;
        } catch (const Error&) {
            if (!failure_) failure_ = std::current_exception();
            each = destinations_.erase(each);
        }
    }
}

void Printer::print(const std::function<std::string(bool)>& text,
                    const std::function<void(JsonLines&)>& json) {
    for_each_output([&](Destination& each) {
        JsonLines lines;
        if (each.format == Format::json) json(lines);
        each.output.write(each.format == Format::json ? lines.take() : text(each.colour));
        each.output.flush();
    });
    if (destinations_.empty()) std::rethrow_exception(failure_);
}

void Printer::close() {
    for_each_output([](Destination& each) { each.output.close(); });
    if (failure_) std::rethrow_exception(failure_);
}

}  // namespace trapline::cli
