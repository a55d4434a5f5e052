#include "watch/request.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "os/target.hpp"
#include "trapline/error.hpp"
#include "watch/patching.hpp"

namespace trapline::watch {
namespace {

void require(bool holds, const std::string& what, const std::string& remedy) {
    if (!holds) throw Error(Error::Kind::usage, what, remedy);
}

bool is_in_library(const std::optional<expr::CodePlace>& trigger) {
    return trigger && trigger->where.find("::") != std::string::npos &&
           trigger->where.find(".so") < trigger->where.find("::");
}

void check_options_fit_target(const Request& request) {
    const Target& target = request.target;
    require(!request.options.no_aslr || request.launches(),
            "--no-aslr applies only to a command that trapline starts", "give the command after --");
    if (!target.whole_machine) return;
    for (const expr::Spec& spec : request.specs)
        require(!expr::names_a_program(spec.what),
                fmt::format("'{}' has no one address on the whole machine", printable(spec.text)),
                "give an address or kernel::NAME, or a process with -p");
    require(!request.follows_heap(), "the whole machine has no one heap", "give a process with -p");
    const WatchOptions& options = request.options;
    require(!request.at && !request.pending && !options.stop_at_hit && options.engine != Engine::ptrace,
            "the whole machine cannot be traced, as --at, --pending, --stop and the ptrace engine need",
            "give a process with -p");
}

void check_triggers(const Request& request) {
    const WatchOptions& options = request.options;
    for (const auto& [given, name] :
         {std::pair(request.until.has_value(), "--until"),
          std::pair(request.at_condition.has_value(), "--at-if"), std::pair(options.at_every, "--at-every")})
        require(!given || request.at, fmt::format("{} needs --at", name),
                "add --at FUNC, to say where the watches are made");
    require(!request.follows_heap() || !options.budget,
            "--heap stops at every allocation, so no budget can hold",
            "leave out --heap and --allocator, or --budget");
    const auto check_return = [&](const expr::Expression& expression) {
        require(!expr::uses_returned_value(expression) || (request.at && request.at->on_return),
                fmt::format("'{}' uses $return, which has a value only where a function has returned",
                            printable(expression.text)),
                "add --at FUNC:return");
    };
    for (const expr::Spec& spec : request.specs) check_return(spec.what);
    if (request.at_condition) check_return(*request.at_condition);
}

void check_limits(const WatchOptions& options) {
    require(options.max_hits != 0, "-n 0 would watch nothing", "give a count of at least 1");
    require(!options.duration || options.duration->count() > 0, "a duration of 0 would watch nothing",
            "give one such as 500ms or 10s");
    require(!options.budget || (*options.budget > 0 && *options.budget <= 1),
            "the budget is not between 0% and 100%", "give one such as --budget 2%");
    require(!options.exclude_user || !options.exclude_kernel,
            "with both user and kernel code excluded there is nothing to watch", "exclude one at most");
}

}  // namespace

Request::Request(Target target_given, const std::vector<std::string>& spec_texts, WatchOptions options_given)
    : target(std::move(target_given)),
      options(std::move(options_given)),
      at(expr::parse_code_place(options.at)),
      until(expr::parse_code_place(options.until)),
      pools(heap::parse_pools(options.allocators)) {
    require(!spec_texts.empty(), "there is nothing to watch", "name a variable or an address");
    for (const std::string& text : spec_texts) specs.push_back(expr::parse_spec(text));
    if (!options.selection.condition.empty()) condition = expr::parse_expression(options.selection.condition);
    for (const std::string& text : options.show) show.push_back(expr::parse_expression(text));
    if (!options.at_if.empty()) at_condition = expr::parse_expression(options.at_if);
    pending = options.pending || is_in_library(at) || is_in_library(until) ||
              std::ranges::any_of(specs, expr::names_a_library, &expr::Spec::what);
    check_options_fit_target(*this);
    check_triggers(*this);
    check_limits(options);
    check_patching(*this);
    os::check_target(target);
}

resolve::Settings Request::resolve_settings() const {
    resolve::Settings settings{.has_condition = condition.has_value(),
                               .judges_old = judges_old(),
                               .with_registers = options.registers,
                               .exclude_user = options.exclude_user,
                               .exclude_kernel = options.exclude_kernel,
                               .without_delay = options.stop_at_hit,
                               .only_sums = options.summary_only && !condition && show.empty() &&
                                            !options.selection.changes_only && !options.selection.last &&
                                            !options.max_hits && !options.stop_at_hit && !options.registers &&
                                            !options.patch,
                               .whole_machine = target.whole_machine,
                               .some_cpus_only = !target.cpus.empty()};
    for (const expr::Spec& spec : specs) settings.watches.push_back(spec.text);
    for (const expr::Expression& expression : show) settings.show.push_back(expression.text);
    return settings;
}

}  // namespace trapline::watch
