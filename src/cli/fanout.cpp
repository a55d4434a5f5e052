#include "cli/fanout.hpp"

namespace trapline::cli {

Fanout::Fanout(std::vector<Destination> destinations, SinkOptions options) {
    for (Destination& destination : destinations) {
        if (destination.format == Format::text && destination.on_stderr) prints_notices_ = false;
        options.colour = destination.colour;
        add(open_sink(std::move(destination.output), destination.format, options));
    }
}

template <typename Action>
void Fanout::for_each_sink(const Action& action) {
    for (auto& sink : sinks_) {
        try {
            if (sink) action(*sink);
        } catch (const Error&) {
            if (!failure_) failure_ = std::current_exception();
            sink.reset();
        }
    }
}

void Fanout::write(const Record& record) {
    for_each_sink([&](Sink& sink) { sink.write(record); });
    const auto* notice = std::get_if<Notice>(&record);
    if (notice != nullptr && prints_notices_)
        print_error((notice->warning ? "warning: " : "") + notice->text);
}

void Fanout::flush() {
    for_each_sink([](Sink& sink) { sink.flush(); });
}

void Fanout::check() const {
    if (failure_) std::rethrow_exception(failure_);
}

void add_detail_options(CommandLine& line, SinkOptions& options) {
    line.flag("-g,--call-graph",
              "Show every hit with its stack. By default each distinct stack is shown once, and a flood is "
              "thinned out.",
              options.every_stack);
    line.flag("--registers", "Add the registers to each hit.", options.registers);
    line.flag("--summary-only", "No hit lines or records. On a terminal, a live table of the writers.",
              options.summary_only);
}

}  // namespace trapline::cli
