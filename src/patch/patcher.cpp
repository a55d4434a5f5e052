#include "patch/patcher.hpp"

#include <fmt/format.h>

#include <unordered_map>

#include "base/text.hpp"
#include "control/symbols.hpp"
#include "os/clock.hpp"

namespace trapline::patch {
namespace {

/// The first patch of a process costs about as much as so many traps, and a later one as a few.
constexpr std::uint64_t traps_before_first_patch = 200;
constexpr std::uint64_t traps_before_later_patch = 2;

constexpr std::uint64_t longest_lag_ns = 3 * os::millisecond;

/// The C library's functions that would treat an aliased page otherwise than the page itself. Each takes an
/// address and a length first.
constexpr std::array memory_calls{"madvise", "mremap"};

bool will_dump_core(Tid thread, int signal) {
    constexpr std::array dumping{SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                                 SIGFPE,  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS};
    return std::ranges::count(dumping, signal) != 0 &&
           ((trace::status_mask(thread, "SigCgt") | trace::status_mask(thread, "SigIgn")) &
            trace::mask_of(signal)) == 0;
}

}  // namespace

/// A writer that is to be patched, with one of its traps.
struct Patcher::Candidate {
    Writer writer;
    Tid thread;
    debuginfo::RawStack walk;
};

struct Patcher::State final : control::ProcessData {
    /// The last are in place unless they are undone. The others are kept while traps or forks of their time
    /// may be on their way. A child of vfork has its parent's.
    std::vector<std::shared_ptr<Patches>> patches;
    control::Change change;
    std::map<Address, control::Change> memory_calls;

    std::unordered_map<Address, std::uint64_t> traps;  ///< By the address after the instruction.
    std::map<std::pair<Address, Address>, Candidate> candidates;
    std::set<std::pair<Address, Address>> refused;
    std::set<Address> faulted;  ///< Instructions that are not patched again.
    unsigned setbacks = 0;      ///< Each doubles the traps that the first patch waits for.
    bool is_hopeless = false;
    bool is_outdated = false;
    bool has_trapped_in_trampoline = false;  ///< Since the last survey.

    Patches* current() const noexcept {
        return patches.empty() || patches.back()->are_undone() ? nullptr : patches.back().get();
    }

    const arch::Trampoline* trampoline_at(Address address) const {
        for (auto each = patches.rbegin(); each != patches.rend(); ++each)
            if (const arch::Trampoline* found = (*each)->image().trampoline_at(address)) return found;
        return nullptr;
    }

    std::shared_ptr<ProcessData> forked(control::Process& /*child*/, Tid /*creator*/) const override {
        const auto copy = std::make_shared<State>();
        copy->patches = patches;
        copy->is_hopeless = is_hopeless;
        return copy;
    }
};

Patcher::Patcher(Context context, run::RunLog& log) : context_(std::move(context)), log_(log) {}

Patcher::~Patcher() {
    for (control::Process* process : context_.controller.processes().all()) process->attach<State>(nullptr);
}

// Events

void Patcher::deliver(std::uint64_t time_ns) {
    for (const auto& [pid, patches] : with_logs_) {
        control::Process* process =
            patches->has_entries() ? context_.controller.processes().find(pid) : nullptr;
        if (process == nullptr) continue;
        logged_writes_ += patches->deliver(*process, time_ns);
        if (patches->has_damaged_log())
            log_.gap("patch-log-damaged", "the program has overwritten the log of its patched writes");
    }
}

const capture::Event* Patcher::on_trap(control::Process& process, const capture::Event& event) {
    State& state = process.state<State>();
    const auto& access = std::get<capture::MemoryAccess>(event.what);
    const capture::Event* seen = &event;
    ++traps_;
    // The ptrace engine tells of a thread's new name in no other way.
    if (const auto thread = process.threads.find(event.tid);
        access.stopped && thread != process.threads.end())
        thread->second.comm = access.comm;
    const arch::Trampoline* trampoline = state.trampoline_at(access.registers.ip());
    if (trampoline != nullptr && !access.kernel) {
        // Otherwise the trampoline has used a watched part of the stack.
        if (access.registers.ip() != trampoline->trap_address) return nullptr;
        translated_ = event;
        std::get<capture::MemoryAccess>(translated_.what).registers.set_ip(trampoline->site.end);
        seen = &translated_;
        state.has_trapped_in_trampoline = true;
    }
    if (access.kernel || has_ended_ || state.is_hopeless || !process.followed || process.borrows_memory)
        return seen;
    const std::uint64_t count = ++state.traps[access.registers.ip()];
    // While we are busy, as with the debug information of a new writer, the program would only pile up traps.
    if (!access.stopped && (count == 1 || os::now_ns() > event.time_ns + longest_lag_ns))
        context_.controller.tracer().hold(process.pid);
    if (trampoline != nullptr || count >= threshold(state)) examine(process, *seen, trampoline != nullptr);
    return seen;
}

std::uint64_t Patcher::threshold(const State& state) const {
    constexpr unsigned most_setbacks = 32;
    if (const auto given = context_.settings.after_traps) return *given;
    return state.current() != nullptr ? traps_before_later_patch
                                      : traps_before_first_patch << std::min(state.setbacks, most_setbacks);
}

void Patcher::examine(control::Process& process, const capture::Event& event, bool is_from_trampoline) {
    State& state = process.state<State>();
    const auto& access = std::get<capture::MemoryAccess>(event.what);
    trap_memory_.show(access, access.slot(), process.memory);
    const arch::Slot slot{{access.slot().address, arch::word_around(access.slot().address).end},
                          Access::read_write};
    if (access.timing != capture::Timing::after ||
        !process.decoder.explain(access.registers, slot, trap_memory_, access.vectors, effect_) ||
        !writes(effect_.access) || !effect_.touched || effect_.sp_before_jump)
        return;
    const Writer writer{
        {effect_.instruction, access.registers.ip()}, *effect_.touched, effect_.access, effect_.text};
    if (state.refused.contains(writer.key()) || state.candidates.contains(writer.key())) return;

    const auto unwind = [&]() -> const debuginfo::RawStack& {
        arch::Registers registers = access.registers;
        registers.set_ip(writer.site.begin);
        context_.stacks.unwind(process.space, registers, access.stack,
                               access.stopped ? &process.memory : nullptr, walk_, false);
        // A walk that has ended at a bad return address says nothing of the stacks that have a good one
        // there.
        const Address last_cfa = walk_.frames.empty() ? 0 : walk_.frames.back().cfa;
        const bool was_read = access.stopped || last_cfa <= access.stack.address + access.stack.bytes.size();
        if (walk_.truncated && last_cfa != 0 && was_read) walk_.frames.emplace_back();
        return walk_;
    };
    if (Patches* patches = state.current(); patches != nullptr && patches->covers(writer)) {
        patches->admit(process, writer, event.tid, unwind);
        // Its library has been loaded afresh.
        state.is_outdated |=
            !is_from_trampoline && event.time_ns > patches->image().sites().at(writer.site.begin).since_ns;
        return;
    }
    try {
        if (!range_written(context_.view_of(process, event.tid).ranges, writer)) return;
        if (state.faulted.contains(writer.site.begin)) throw Obstacle("it has faulted");
        state.candidates.emplace(writer.key(), Candidate{writer, event.tid, unwind()});
        has_candidates_ = true;
    } catch (const Obstacle& obstacle) {
        refuse(process, writer, obstacle);
    }
}

void Patcher::refuse(control::Process& process, const Writer& writer, const Obstacle& obstacle) {
    constexpr std::size_t most_refused = 1 << 16;
    State& state = process.state<State>();
    if (state.refused.size() == most_refused) state.refused.clear();
    state.refused.insert(writer.key());
    const Frame frame = context_.stacks.name(process.space, frames_of({{writer.site.begin}})).front();
    log_.notice("not-patched",
                fmt::format("`{}` in {} goes on trapping: {}", writer.text ? *writer.text : "",
                            frame.function.empty() ? "??" : printable(frame.function), obstacle.what()));
}

// Patching

void Patcher::patch_hot_writers() {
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
    // A thread that is not stopped may be writing the page from within the kernel.
    const auto is_stopped = [&](Tid thread) { return tracer.stopped(thread) != nullptr; };
    const auto candidates = std::exchange(state.candidates, {});
    if (tracer.has_waiting() || tracer.sharers(process.pid).size() > 1 ||
        !std::ranges::all_of(tracer.threads(process.pid), is_stopped) ||
        !tracer.injector().usable_thread(process.pid))
        return;

    Remote remote(tracer, process.pid);
    try {
        check_process(process, remote);
    } catch (const Obstacle& obstacle) {
        state.is_hopeless = true;
        log_.notice("not-patched",
                    fmt::format("process {} is not patched: {}", process.pid.value, obstacle.what()));
        return;
    }
    if (state.current() == nullptr) begin_patches(paused);
    Patches& patches = *state.current();
    // From the last, since a jump may use the bytes after it.
    for (auto each = candidates.rbegin(); each != candidates.rend(); ++each) {
        const Candidate& candidate = each->second;
        try {
            if (!range_written(context_.view_of(process, {}).ranges, candidate.writer)) continue;
            patches.add(paused, remote, candidate.writer);
            patches.admit(process, candidate.writer, candidate.thread,
                          [&]() -> const debuginfo::RawStack& { return candidate.walk; });
            patched_sites_.insert(candidate.writer.site.begin);
        } catch (const Obstacle& obstacle) {
            refuse(process, candidate.writer, obstacle);
        }
    }
    if (patches.image().sites().empty()) return undo(process);
    if (!state.memory_calls.empty()) return;
    const auto modules = process.space.modules();
    for (const debuginfo::LoadedModule& loaded : modules)
        for (const char* name : memory_calls)
            if (const auto* symbol = control::defined_symbol(*loaded.module, name, loaded == modules.front()))
                if (control::Change hook = paused.add_breakpoint(loaded.bias + symbol->address);
                    state.current())
                    state.memory_calls[loaded.bias + symbol->address] = std::move(hook);
}

/// The earlier ones are no longer needed: no stop is waiting, and every event has been delivered.
void Patcher::begin_patches(const control::Paused& paused) {
    control::Process& process = paused.process();
    State& state = process.state<State>();
    const auto patches = std::make_shared<Patches>(context_, process.pid);
    state.patches = {patches};
    state.is_outdated = false;
    with_logs_.emplace_back(process.pid, patches);
    state.change = paused.record([this, patches](Pid user) { tell_what_is_left(user, patches->undo(user)); });
}

// Undoing

void Patcher::undo(control::Process& process) {
    State& state = process.state<State>();
    state.change = {};
    state.memory_calls.clear();
    state.traps.clear();
    ++state.setbacks;
}

void Patcher::tell_what_is_left(Pid pid, const std::optional<std::string>& left) {
    if (left) log_.warn("patch-left", fmt::format("process {} keeps {}", pid.value, *left));
}

void Patcher::undo_outdated() {
    // Undoing can bring in stops, but they leave this list alone.
    for (const auto& [pid, patches] : with_logs_) {
        control::Process* process = context_.controller.processes().find(pid);
        State* state = process != nullptr ? process->data<State>() : nullptr;
        if (state != nullptr && state->current() == patches.get() &&
            (state->is_outdated || patches->are_outdated(*process)))
            undo(*process);
    }
}

void Patcher::survey() {
    std::erase_if(with_logs_, [&](const auto& entry) {
        const auto& [pid, patches] = entry;
        const control::Process* process = context_.controller.processes().find(pid);
        State* state = process != nullptr ? process->data<State>() : nullptr;
        if (state == nullptr || patches->are_undone()) return state == nullptr || !patches->has_entries();
        if (std::exchange(state->has_trapped_in_trampoline, false))
            state->is_outdated |= !patches->image().keeps_aliases(pid);
        return false;
    });
}

void Patcher::end() {
    has_ended_ = true;
    for (control::Process* process : context_.controller.processes().all())
        if (process->data<State>() != nullptr) undo(*process);
}

void Patcher::report() {
    if (patched_sites_.empty()) return;
    const bool has_every_stack = context_.settings.depth == Settings::Depth::whole || logged_writes_ == 0;
    log_.notice(
        "patched",
        fmt::format(
            "{} instruction{} patched: {} of {} accesses took no trap{}", patched_sites_.size(),
            patched_sites_.size() == 1 ? " was" : "s were", logged_writes_, logged_writes_ + traps_,
            has_every_stack ? "" : "; the summary's stacks are from the others, and --by stack counts all"));
}

void Patcher::before_change(control::Process& process, Range bytes) {
    const State* state = process.data<State>();
    const Patches* patches = state != nullptr ? state->current() : nullptr;
    if (patches != nullptr && std::ranges::any_of(patches->image().sites(), [&](const auto& site) {
            return site.second.frozen.overlaps(bytes);
        }))
        undo(process);
}

// Stops

void Patcher::on_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    control::Process* process =
        context_.controller.processes().find(stop.kind == born ? stop.parent : stop.pid);
    State* state = process != nullptr ? process->data<State>() : nullptr;
    if (state == nullptr || state->patches.empty()) return;
    if (stop.kind == signal || stop.kind == fault) on_signal(*process, stop);
    if (stop.kind == breakpoint && state->memory_calls.contains(*stop.address))
        on_memory_call(*process, stop);
    if (stop.kind == born && !stop.shares_memory) clean_child(*state, stop.pid);
}

void Patcher::after_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    if (stop.kind != born && stop.kind != ended && stop.kind != exec) return;
    if (control::Process* child = context_.controller.processes().find(stop.pid);
        child != nullptr && stop.kind == born && !stop.shares_memory && child->data<State>() != nullptr)
        child->state<State>().patches.clear();
    for (const auto& [pid, patches] : with_logs_) {
        if (pid != stop.pid)
            patches->review_threads();
        else if (stop.kind == born)
            patches->add_thread(stop.tid, stop.registers.thread_pointer);
        else
            patches->remove_thread(stop.tid);
    }
    // The entries of the old program have been delivered, and must not be taken for a new process's.
    if (stop.kind == exec || context_.controller.processes().find(stop.pid) == nullptr)
        std::erase_if(with_logs_, [&](const auto& entry) { return entry.first == stop.pid; });
}

/// A handler, and a core dump, must find the thread in the program's own code. After a fault that is run
/// again, and faults by itself if it must.
void Patcher::on_signal(control::Process& process, const trace::Stop& stop) {
    State& state = process.state<State>();
    Address site = 0;
    const bool has_faulted = state.patches.back()->move_out(stop.tid, &site) == Patches::Moved::from_fault;
    if (has_faulted) state.faulted.insert(site);
    if (state.current() == nullptr) return;
    if (has_faulted ||
        will_dump_core(stop.tid, stop.kind == trace::Stop::Kind::fault ? SIGSEGV : stop.signal))
        for (const Pid sharer : context_.controller.tracer().sharers(process.pid))
            if (control::Process* each = context_.controller.processes().find(sharer)) undo(*each);
}

void Patcher::on_memory_call(control::Process& process, const trace::Stop& stop) {
    const auto argument = [&](std::size_t index) {
        return stop.registers.general.at(arch::argument_register(index, arch::Abi::native).value());
    };
    const Range range{argument(0), argument(0) + std::max<std::uint64_t>(argument(1), 1)};
    const Patches* patches = process.state<State>().current();
    if (patches != nullptr && std::ranges::any_of(patches->image().aliased_pages(),
                                                  [&](Range page) { return page.overlaps(range); }))
        undo(process);
}

/// It would share the aliased pages with its parent. The parent may have been rid of them since the fork.
void Patcher::clean_child(const State& parent, Pid child) {
    for (const auto& patches : parent.patches)
        if (patches->image().is_in(child)) tell_what_is_left(child, patches->undo_in(child));
}

}  // namespace trapline::patch
