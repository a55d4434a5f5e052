#include "watch/targets.hpp"

#include <fmt/format.h>
#include <sys/personality.h>

#include "base/text.hpp"
#include "control/targets.hpp"
#include "debuginfo/lookup/symbol.hpp"
#include "os/descriptor.hpp"
#include "os/permissions.hpp"
#include "os/proc.hpp"
#include "os/target.hpp"
#include "watch/watch_set.hpp"

namespace trapline::watch {
namespace {

/// Page protection would refuse it too, but perhaps only when the program has long been running.
void refuse_large_in_32_bit_program(const Request& request, const control::Process& process,
                                    const Names& names) {
    if (!arch::is_32_bit(process.space.abi()) || request.options.budget) return;
    constexpr std::size_t most = arch::slot_count * arch::slot_width;
    for (std::size_t watch = 0; watch < request.specs.size(); ++watch)
        if (const expr::Place* shape = names.shape(watch); shape != nullptr && shape->range.size() > most)
            throw Error(Error::Kind::unsupported,
                        fmt::format("'{}' has {} bytes, and in a 32-bit program only the debug registers can "
                                    "watch, {} at most",
                                    printable(request.specs[watch].text), shape->range.size(), most),
                        "watch a part of it, or sample with --budget");
}

bool is_launcher(std::string_view program) {
    constexpr std::array<std::string_view, 18> launchers{
        "sh",      "bash",    "dash",    "zsh",     "env",    "make",  "ctest", "cargo", "go",
        "timeout", "setarch", "setpriv", "taskset", "stdbuf", "nohup", "nice",  "time",  "mpirun"};
    return std::ranges::find(launchers, program) != launchers.end();
}

/// A script, or a program such as `env` or `make`, may only start the program that has the name.
Error with_hint_of_pending(const Error& error, const Request& request, control::Process& process) {
    const auto modules = process.space.modules();
    if (!request.launches() || error.kind() != Error::Kind::not_found || modules.empty()) return error;
    const std::string& command = request.target.command.front();
    // The kernel puts a script's interpreter in the place of the first argument.
    const std::string arguments = os::read_file(os::proc_path(process.pid, "cmdline")).value_or(command);
    if (arguments.substr(0, arguments.find('\0')) != command)
        return {error.kind(), error.what(),
                fmt::format("{} is a script; add --pending to wait for the program that it starts",
                            printable(command))};
    if (!debuginfo::lacks_debug_information(*modules.front().module)) return error;
    if (is_launcher(base_name(command)))
        return {error.kind(), error.what(),
                fmt::format("add --pending to wait for the program that {} starts", printable(command))};
    return {error.kind(), error.what(),
            fmt::format("{}{}if the name is in a program that {} starts, add --pending", error.remedy(),
                        error.remedy().empty() ? "" : "; ", printable(base_name(command)))};
}

void add_watch_set(control::Process& process, Names names, Reporter& reporter, run::RunLog& log) {
    const Request& request = reporter.request();
    for (const Error& error : names.look_up(request, process.space))
        if (!request.pending || error.kind() != Error::Kind::not_found)
            throw with_hint_of_pending(error, request, process);
    if (!request.pending)
        for (const heap::Pool& pool : request.pools)
            heap::find_pool(process.space, pool, heap::first_pool_layer);
    refuse_large_in_32_bit_program(request, process, names);
    for (const std::string& ambiguity : names.ambiguities()) log.warn("ambiguous-name", ambiguity);
    process.attach(std::make_shared<WatchSet>(process, std::move(names), Plan::Rules{}, reporter));
}

bool is_randomised(Pid pid) {
    const auto text = os::read_file(os::proc_path(pid, "personality")).value_or("");
    const auto flags = parse_unsigned(text.substr(0, text.find('\n')), 16).value_or(0);
    return (flags & ADDR_NO_RANDOMIZE) == 0 && os::kernel_setting("randomize_va_space") != 0;
}

void warn_of_random_addresses(const Request& request, control::Process& process, run::RunLog& log) {
    const auto modules = process.space.modules();
    for (const expr::Spec& spec : request.specs) {
        const auto address = expr::plain_address(spec.what);
        const bool is_fixed_in_program = address && !modules.empty() && modules.front().bias == 0 &&
                                         modules.front().range.contains(*address);
        if (!address || is_fixed_in_program || arch::is_kernel_address(*address) ||
            !is_randomised(process.pid))
            continue;
        log.warn(
            "random-addresses",
            fmt::format(
                "addresses such as {0:#x} mean something else in each run; take the address from a run with "
                "{1}, and use {1} here too",
                *address, request.options.raw_traps ? "`setarch -R`" : "--no-aslr"));
    }
}

}  // namespace

void add_command(SuspendedChild child, control::Controller& controller, Reporter& reporter,
                 run::RunLog& log) {
    const Request& request = reporter.request();
    const Pid pid = controller.launch(std::move(child)).pid();
    control::check_command(pid, log);
    if (request.options.no_aslr && is_randomised(pid))
        throw Error(
            Error::Kind::permission, "address randomisation could not be turned off",
            "allow the personality system call in this sandbox; a set-user-id program always has it on");

    control::Process* process = controller.processes().find(pid);
    Names names;
    if (!request.pools.empty() || !names.look_up_in_program(request, process->space)) {
        process = &controller.run_to_libraries(*process);
        if (request.pending) names.loader = control::Loader::find(process->space);
    }
    add_watch_set(*process, std::move(names), reporter, log);
    warn_of_random_addresses(request, *process, log);
}

void add_running(control::Controller& controller, Reporter& reporter, run::RunLog& log) {
    const Request& request = reporter.request();
    std::vector<Pid> pids = request.target.processes;
    for (const Tid tid : request.target.threads) {
        const auto owner = os::process_of(tid);
        if (!owner) throw os::no_such_thread(tid);
        pids.push_back(*owner);
    }
    for (const Pid pid : pids) {
        control::check_process(pid);
        if (controller.processes().find(pid) != nullptr) continue;
        control::Process& process = controller.add(pid);
        add_watch_set(process,
                      {.loader = request.pending ? control::Loader::find(process.space) : std::nullopt},
                      reporter, log);
    }
    // The whole machine has only addresses, which mean the same in any process. Its template has no modules.
    if (request.target.whole_machine) add_watch_set(controller.add(Pid()), {}, reporter, log);
}

}  // namespace trapline::watch
