#include "patch/patcher.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "control/loader.hpp"
#include "control/symbols.hpp"
#include "patch/process_state.hpp"

namespace trapline::patch {
namespace {

using TrampolineKind = arch::Trampoline::Kind;

/// The first patch of a process costs about as much as so many traps, and a later one as a few.
constexpr std::uint64_t traps_before_first_patch = 200;
constexpr std::uint64_t traps_before_later_patch = 2;

/// The C library's functions that would treat an aliased page otherwise than the page itself. Each takes an
/// address and a length first.
constexpr std::array memory_calls{"madvise", "mremap"};

std::string count_of_instructions(std::size_t count) {
    return fmt::format("{} instruction{} patched", count, count == 1 ? " was" : "s were");
}

}  // namespace

Patcher::Patcher(Context context, run::RunLog& log) : context_(std::move(context)), log_(log) {}

Patcher::~Patcher() {
    for (control::Process* process : context_.controller.processes().all()) process->attach<State>(nullptr);
}

// Choosing

bool Patcher::may_patch(control::Process& process) const {
    return !has_ended_ && process.followed && !process.borrows_memory && !process.state<State>().is_hopeless;
}

std::uint64_t Patcher::threshold(const State& state) const {
    constexpr unsigned most_setbacks = 32;
    if (const auto given = context_.settings.after_traps) return *given;
    return state.current() != nullptr ? traps_before_later_patch
                                      : traps_before_first_patch << std::min(state.setbacks, most_setbacks);
}

bool Patcher::is_new(const State& state, const Job& job) {
    return !state.refused.contains(job) && !state.candidates.contains(job);
}

void Patcher::propose(control::Process& process, const Job& job, Candidate candidate) {
    State& state = process.state<State>();
    if (state.faulted.contains(job.site)) return refuse(process, job, Obstacle("it has faulted"));
    state.candidates.emplace(job, std::move(candidate));
    has_candidates_ = true;
}

void Patcher::refuse(control::Process& process, const Job& job, const Obstacle& obstacle) {
    constexpr std::size_t most_refused = 1 << 16;
    constexpr std::array costs{"trapping", "stopping the program", "faulting"};
    State& state = process.state<State>();
    if (state.refused.size() == most_refused) state.refused.clear();
    state.refused.insert(job);
    const auto text = process.decoder.text_at(job.site);
    const Frame frame = context_.stacks.name(process.space, frames_of({{job.site}})).front();
    log_.notice("not-patched", fmt::format("`{}` in {} goes on {}: {}", text ? *text : "",
                                           frame.function.empty() ? "??" : printable(frame.function),
                                           costs.at(static_cast<std::size_t>(job.kind)), obstacle.what()));
}

// Patching

void Patcher::patch_hot_code() {
    if (!has_surveyed_) survey();
    for (control::Process* process : context_.controller.processes().all()) {
        State* state = process->data<State>();
        if (state == nullptr) continue;
        deliver_calls(*process);
        while (state->arrivals_examined < state->arrivals.size() && may_patch(*process)) {
            const auto [thread, registers] = state->arrivals[state->arrivals_examined++];
            examine_arrival(*process, thread, registers);
        }
    }
    if (!has_candidates_ || has_ended_) return;
    context_.controller.stop_all();
    has_candidates_ = false;
    for (control::Process* process : context_.controller.processes().all()) {
        const State* state = process->data<State>();
        if (state != nullptr && !state->candidates.empty() && process->followed) patch(*process);
    }
}

void Patcher::patch(control::Process& process) {
    State& state = process.state<State>();
    trace::Tracer& tracer = context_.controller.tracer();
    const control::Paused paused = context_.controller.pause(process);
    if (Patches* patches = state.current(); patches != nullptr && patches->are_outdated(process))
        undo(process);
    settle_calls(process);
    // A thread that is not stopped may be writing the page from within the kernel.
    const auto is_stopped = [&](Tid thread) { return tracer.stopped(thread) != nullptr; };
    const auto candidates = std::exchange(state.candidates, {});
    if (tracer.has_waiting() || tracer.sharers(process.pid).size() > 1 ||
        !std::ranges::all_of(tracer.threads(process.pid), is_stopped))
        return;

    auto remote = remote_for(process);
    if (!remote) return;
    if (state.current() == nullptr) begin_patches(paused);
    const Patches& patches = *state.current();
    // From the last, since a jump may use the bytes after it.
    for (auto each = candidates.rbegin(); each != candidates.rend() && !patches.are_undone(); ++each)
        carry_out(paused, *remote, each->first, each->second);
    patches.image().sites().empty() ? undo(process) : add_guards(paused);
}

std::optional<Remote> Patcher::remote_for(control::Process& process) {
    trace::Tracer& tracer = context_.controller.tracer();
    if (!tracer.injector().usable_thread(process.pid)) return {};
    try {
        Remote remote(tracer, process.pid);
        check_process(process, remote);
        return remote;
    } catch (const Obstacle& obstacle) {
        process.state<State>().is_hopeless = true;
        log_.notice("not-patched",
                    fmt::format("process {} is not patched: {}", process.pid.value, obstacle.what()));
        return {};
    }
}

void Patcher::carry_out(const control::Paused& paused, Remote& remote, const Job& job,
                        const Candidate& candidate) {
    Patches& patches = *paused.process().state<State>().current();
    try {
        candidate(paused, remote, patches);
        if (patches.image().has(job.site, job.kind)) patched_sites_[job.kind].insert(job.site);
    } catch (const Obstacle& obstacle) {
        refuse(paused.process(), job, obstacle);
    }
}

/// The earlier ones are no longer needed: no stop is waiting, and every event has been delivered.
void Patcher::begin_patches(const control::Paused& paused) {
    control::Process& process = paused.process();
    State& state = process.state<State>();
    const auto patches = std::make_shared<Patches>(context_, process.pid, state.keep_clear);
    state.patches = {patches};
    state.is_outdated = false;
    state.has_open_calls = true;
    with_logs_.emplace_back(process.pid, patches);
    state.change = paused.record([this, patches](Pid user) { tell_what_is_left(user, patches->undo(user)); });
}

/// Breakpoints that tell of what the patches were not made for. Setting one may undo the patches.
void Patcher::add_guards(const control::Paused& paused) {
    debuginfo::AddressSpace& space = paused.process().space;
    State& state = paused.process().state<State>();
    if (state.current() != nullptr && state.current()->hooks() != nullptr && state.loader.first == 0)
        if (const auto loader = control::Loader::find(space))
            state.loader = {loader->stop_address(), paused.add_breakpoint(loader->stop_address())};
    if (state.current() == nullptr || state.current()->image().aliased_pages().empty() ||
        !state.memory_calls.empty())
        return;
    const auto modules = space.modules();
    for (const debuginfo::LoadedModule& loaded : modules)
        for (const char* name : memory_calls)
            if (const auto* symbol = control::defined_symbol(*loaded.module, name, loaded == modules.front()))
                if (control::Change guard = paused.add_breakpoint(loaded.bias + symbol->address);
                    state.current())
                    state.memory_calls[loaded.bias + symbol->address] = std::move(guard);
}

// Undoing

void Patcher::undo(control::Process& process) {
    State& state = process.state<State>();
    if (const Patches* patches = state.current(); patches != nullptr && patches->hooks() != nullptr)
        patches->hooks()->drop_spare_breakpoints(process);
    state.change = {};
    state.memory_calls.clear();
    state.loader = {};
    state.traps.clear();
    state.stops.clear();
    state.faults.clear();
    ++state.setbacks;
}

void Patcher::tell_what_is_left(Pid pid, const std::optional<std::string>& left) {
    if (left) log_.warn("patch-left", fmt::format("process {} keeps {}", pid.value, *left));
}

void Patcher::before_resuming() {
    for (control::Process* process : context_.controller.processes().all()) {
        State* state = process->data<State>();
        if (state == nullptr) continue;
        const auto arrivals = std::exchange(state->arrivals, {});
        state->arrivals_examined = 0;
        if (state->patches.empty() || state->patches.back()->pid() != process->pid) continue;
        if (Patches* patches = state->current();
            patches != nullptr && (state->is_outdated || patches->are_outdated(*process)))
            undo(*process);
        settle_calls(*process);
        Patches* patches = state->current();
        if (patches == nullptr) continue;
        for (const auto& [thread, registers] : arrivals)
            if (patches->hooks() != nullptr) patches->hooks()->review_calls(*process, thread);
        patches->update_ranges(*process, current_neighbours(*process));
    }
}

void Patcher::survey() {
    has_surveyed_ = true;
    for (control::Process* process : context_.controller.processes().all())
        if (may_patch(*process)) propose_filtered_breakpoints(*process);
    std::erase_if(with_logs_, [&](const auto& entry) {
        const auto& [pid, patches] = entry;
        const control::Process* process = context_.controller.processes().find(pid);
        State* state = process != nullptr ? process->data<State>() : nullptr;
        note_damage(*patches);
        if (state == nullptr || patches->are_undone()) return state == nullptr || !patches->has_entries();
        if (std::exchange(state->has_trapped_in_trampoline, false))
            state->is_outdated |= !patches->image().keeps_aliases(pid);
        return false;
    });
}

void Patcher::note_damage(const Patches& patches) {
    if (patches.has_damaged_log())
        log_.gap("patch-log-damaged", "the program has overwritten the log of its patched instructions");
}

void Patcher::end() {
    has_ended_ = true;
    for (control::Process* process : context_.controller.processes().all()) {
        if (process->data<State>() == nullptr) continue;
        undo(*process);
        settle_calls(*process);
    }
}

void Patcher::report() {
    for (const auto& [pid, patches] : with_logs_) note_damage(*patches);
    if (const std::size_t count = patched_sites_[TrampolineKind::write].size()) {
        const bool has_every_stack = context_.settings.depth == Settings::Depth::whole || logged_writes_ == 0;
        log_.notice(
            "patched",
            fmt::format("{}: {} of {} accesses took no trap{}", count_of_instructions(count), logged_writes_,
                        logged_writes_ + traps_,
                        has_every_stack
                            ? ""
                            : "; the summary's stacks are from the others, and --by stack counts all"));
    }
    if (const std::size_t count = patched_sites_[TrampolineKind::hook].size())
        log_.notice(
            "patched",
            fmt::format("{} in place of breakpoints{}", count_of_instructions(count),
                        logged_calls_ == 0
                            ? ""
                            : fmt::format(": {} calls of the allocator made no stop, and their stacks "
                                          "may lack outer frames and those of a script",
                                          logged_calls_)));
    if (const std::size_t count = patched_sites_[TrampolineKind::neighbour].size())
        log_.notice("patched", count_of_instructions(count) + " for accesses beside the watched bytes");
}

void Patcher::before_breakpoint(const control::Paused& paused, Address address,
                                const trace::BreakpointOptions& options) {
    control::Process& process = paused.process();
    State* state = process.data<State>();
    const Patches* patches = state != nullptr ? state->current() : nullptr;
    const auto site = patches != nullptr ? patches->image().site_using(address) : std::nullopt;
    if (patches != nullptr && !site && options.hook && options.hook->is_return)
        patch_return_address(paused, address, *options.hook);
    if (!site) return;
    if (*site != address || patches->image().has(address, TrampolineKind::move))
        state->keep_clear.insert(address);
    undo_for_sharers(process.pid);
}

void Patcher::before_protection(control::Process& process) {
    State* state = process.data<State>();
    if (state == nullptr) return;
    state->has_new_protection = true;
    if (state->current() != nullptr && !state->current()->image().aliased_pages().empty()) undo(process);
}

void Patcher::undo_for_sharers(Pid pid) {
    for (const Pid sharer : context_.controller.tracer().sharers(pid))
        if (control::Process* each = context_.controller.processes().find(sharer)) undo(*each);
}

// Stops

void Patcher::on_hold(Pid pid) {
    if (control::Process* process = context_.controller.processes().find(pid)) deliver_calls(*process);
}

void Patcher::on_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    control::Process* process =
        context_.controller.processes().find(stop.kind == born ? stop.parent : stop.pid);
    if (process == nullptr) return;
    State& state = process->state<State>();
    if (stop.kind == breakpoint) state.arrivals.emplace_back(stop.tid, stop.registers);
    if (state.patches.empty()) return;
    Patches& patches = *state.patches.back();
    if (stop.kind == breakpoint || stop.kind == born || stop.kind == ended) deliver_calls(*process);
    if (stop.kind == breakpoint && patches.hooks() != nullptr)
        patches.hooks()->hand_over_calls(*process, stop.tid);
    if (stop.kind == breakpoint) on_guard(*process, stop);
    // Page protection can let the instruction itself through, wherever that stands.
    const arch::Trampoline* trampoline =
        stop.kind == fault ? state.trampoline_at(stop.registers.ip()) : nullptr;
    if (stop.kind == signal ||
        (trampoline != nullptr && trampoline->copy_at(stop.registers.ip(), &Range::begin) == nullptr))
        on_signal(*process, stop);
    if (stop.kind == born && !stop.shares_memory) {
        // The child is in the calls that the forking thread is in.
        if (patches.hooks() != nullptr) patches.hooks()->hand_over_calls(*process, stop.creator);
        clean_child(state, stop.pid);
    }
}

void Patcher::after_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    control::Process* process = context_.controller.processes().find(stop.pid);
    State* state = process != nullptr ? process->data<State>() : nullptr;
    if (stop.kind == fault && state != nullptr && !state->patches.empty() &&
        context_.controller.tracer().signal_to_deliver(stop.tid) != 0)
        on_signal(*process, stop);
    if (stop.kind != born && stop.kind != ended && stop.kind != exec) return;
    if (stop.kind == born && stop.shares_memory && stop.pid != stop.parent) before_lending(stop.parent);
    if (state != nullptr && stop.kind == born && !stop.shares_memory) state->patches.clear();
    for (const auto& [pid, patches] : with_logs_) {
        if (pid != stop.pid)
            patches->review_threads();
        else if (stop.kind == born)
            patches->add_thread(stop.tid, stop.registers.thread_pointer);
        else
            patches->remove_thread(stop.tid);
    }
    if (stop.kind != exec && process != nullptr) return;
    // The entries of the old program have been delivered, and must not be taken for a new process's.
    std::erase_if(with_logs_, [&](const auto& entry) {
        note_damage(*entry.second);
        return entry.first == stop.pid;
    });
}

/// A handler, and a core dump, must find the thread in the program's own code. After a fault that is run
/// again, and faults by itself if it must.
void Patcher::on_signal(control::Process& process, const trace::Stop& stop) {
    State& state = process.state<State>();
    Address site = 0;
    const bool has_faulted = state.patches.back()->move_out(stop.tid, &site) == Patches::Moved::from_fault;
    if (has_faulted) state.faulted.insert(site);
    if (state.current() != nullptr &&
        (has_faulted ||
         trace::will_dump_core(stop.tid, stop.kind == trace::Stop::Kind::fault ? SIGSEGV : stop.signal)))
        undo_for_sharers(process.pid);
}

void Patcher::on_guard(control::Process& process, const trace::Stop& stop) {
    State& state = process.state<State>();
    if (state.current() == nullptr) return;
    const Image& image = state.current()->image();
    // A library that is loaded afresh has the same addresses, and none of the jumps.
    if (stop.address == state.loader.first && !image.keeps_jumps(process.memory)) return undo(process);
    if (!state.memory_calls.contains(*stop.address)) return;
    const Address begin = arch::argument(stop.registers, process.memory, 0);
    const Range range{begin,
                      begin + std::max<std::uint64_t>(arch::argument(stop.registers, process.memory, 1), 1)};
    if (std::ranges::any_of(image.aliased_pages(), [&](Range page) { return page.overlaps(range); }))
        undo(process);
}

/// A child of `vfork` may discard an aliased page, and does not stop at the guards that are uprobes.
void Patcher::before_lending(Pid lender) {
    control::Process* process = context_.controller.processes().find(lender);
    State* state = process != nullptr ? process->data<State>() : nullptr;
    if (state == nullptr || state->current() == nullptr || state->current()->image().aliased_pages().empty())
        return;
    undo(*process);
    // Otherwise a program that starts a command now and then would soon be patched no more.
    --state->setbacks;
}

/// It would share the aliased pages with its parent. The parent may have been rid of them since the fork.
void Patcher::clean_child(const State& parent, Pid child) {
    for (const auto& patches : parent.patches)
        if (patches->image().is_in(child)) tell_what_is_left(child, patches->undo_in(child));
}

}  // namespace trapline::patch
