#include "cli/fanout.hpp"

#include <fmt/format.h>

#include <utility>

#include "cli/console.hpp"

namespace trapline::cli {

Fanout::Fanout(std::vector<Destination> destinations, SinkOptions options) {
    for (Destination& destination : destinations) {
        if (destination.format == Format::text && destination.on_stderr) prints_notices_ = false;
        options.colour = destination.colour;
        const bool on_terminal = destination.output.columns() != 0;
        add(open_sink(std::move(destination.output), destination.format, options), on_terminal);
    }
}

template <typename Action>
void Fanout::for_each_branch(const Action& action) {
    for (Branch& branch : branches_) {
        try {
            if (branch.sink) action(branch);
        } catch (const Error&) {
            if (!failure_) failure_ = std::current_exception();
            branch.sink.reset();
        }
    }
}

void Fanout::set_job_stopped(bool stopped) {
    job_is_stopped_ = stopped;
    if (stopped || withheld_hits_ == 0) return;
    flush();
    print_error(fmt::format("hits that were counted, but not shown, while the job was stopped: {}",
                            std::exchange(withheld_hits_, 0)));
}

void Fanout::write(const Record& record) {
    const bool is_hit = std::holds_alternative<Hit>(record);
    const bool withheld = job_is_stopped_ && (is_hit || std::holds_alternative<Moved>(record) ||
                                              std::holds_alternative<Unseen>(record));
    for_each_branch([&](Branch& branch) {
        if (withheld && branch.on_terminal)
            withheld_hits_ += is_hit;
        else
            branch.sink->write(record);
    });
    if (const auto* finding = std::get_if<Finding>(&record))
        has_seen_defect_ |= finding->kind != Finding::Kind::true_sharing && !finding->doubtful;
    const auto* notice = std::get_if<Notice>(&record);
    if (notice != nullptr && prints_notices_)
        print_error((notice->warning ? "warning: " : "") + notice->text);
}

void Fanout::flush() {
    for_each_branch([](Branch& branch) { branch.sink->flush(); });
}

void Fanout::check() const {
    if (failure_) std::rethrow_exception(failure_);
}

}  // namespace trapline::cli
