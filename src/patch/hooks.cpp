#include "patch/hooks.hpp"

#include "os/clock.hpp"

namespace trapline::patch {
namespace {

/// Each distinct stack of a logged call costs two stops, and a compiler or an interpreter has any number of
/// them.
constexpr std::size_t deep_stack = 32;
constexpr std::size_t most_deep_stacks = 1000;
constexpr std::size_t shallow_stack = 6;

/// A load for a test may fault. The signal is dropped, but if the thread blocks it, the kernel has taken the
/// program's handler away by then.
bool could_lose_its_handler(const control::Process& process) {
    const auto has = [](Tid thread, const char* mask) {
        return (trace::status_mask(thread, mask) & trace::mask_of(SIGSEGV)) != 0;
    };
    return std::ranges::any_of(process.threads, [&](const auto& thread) {
        return has(thread.first, "SigIgn") || (has(thread.first, "SigCgt") && has(thread.first, "SigBlk"));
    });
}

bool follows_a_pointer(const arch::Operand& operand) {
    const bool is_safe_base = !operand.base || operand.base == arch::Registers::stack_pointer_number ||
                              operand.base == arch::Registers::frame_pointer_number;
    return operand.loads.size() > (is_safe_base ? 1 : 0);
}

/// Throws `Obstacle` if every arrival would have to stop.
void drop_unsafe_tests(const control::Process& process, std::optional<arch::Precondition>& tests) {
    if (!tests) return;
    if (tests->empty())
        throw Obstacle("--at-if needs more than comparisons of integers, pointers and constants");
    const auto is_unsafe = [](const arch::OperandTest& test) { return test.any_operand(follows_a_pointer); };
    if (std::ranges::any_of(*tests, is_unsafe) && could_lose_its_handler(process))
        std::erase_if(*tests, is_unsafe);
    if (tests->empty())
        throw Obstacle("--at-if follows a pointer, and the program blocks or ignores SIGSEGV");
}

}  // namespace

Hooks::Hooks(Context& context, Image& image, ThreadLogs& threads, StackTrees& trees)
    : context_(context), image_(image), threads_(threads), trees_(trees), reader_(image.shared()) {
    while (ranges_.size() < arch::Hook::owner_count) ranges_.emplace_back(image.shared());
}

control::HookOwner* Hooks::owner(arch::Hook::Owner name) const {
    return has_hooks_.at(static_cast<std::size_t>(name)) ? context_.controller.hook_owner(name) : nullptr;
}

// Adding

void Hooks::add(const control::Paused& paused, Remote& remote, arch::TrampolinePlan plan,
                const std::vector<arch::Hook>& hooks) {
    arch::HookPlan job{hooks};
    for (arch::Hook& hook : job.hooks) {
        drop_unsafe_tests(paused.process(), hook.wanted.precondition);
        if (hook.at_return) drop_unsafe_tests(paused.process(), hook.at_return->precondition);
    }
    if (stop_code_ == 0) stop_code_ = image_.add_code(remote, plan.site, arch::stop_code());
    Site site{hooks, {&image_.shared().make<Address>()}};
    job.stop_code = stop_code_;
    job.stacks = image_.shared().remote(site.stacks.shared);
    std::ranges::transform(ranges_, job.ranges.begin(), &RangeList::address);
    plan.job = std::move(job);

    paused.lift_breakpoint(plan.site, hooks);
    try {
        // Only now, since it can have the debug register that has just been freed.
        bool failed = false;
        if (sites_.empty()) breakpoint_ = paused.add_breakpoint(stop_code_, &failed);
        if (failed) throw Obstacle("no breakpoint can be set in a trampoline");
        image_.patch(remote, paused, plan);
    } catch (const Obstacle&) {
        if (sites_.empty()) remove_breakpoint();
        paused.restore_breakpoint(plan.site);
        throw;
    }
    sites_.emplace(plan.site, std::move(site));
    for (const arch::Hook& hook : hooks) {
        has_hooks_.at(static_cast<std::size_t>(hook.owner)) = true;
        logs_calls_ |= hook.allocator.has_value();
    }
}

const std::vector<arch::Hook>* Hooks::at(Address site) const {
    const auto found = sites_.find(site);
    return found != sites_.end() ? &found->second.hooks : nullptr;
}

void Hooks::admit_thread(control::Process& process, Tid thread) {
    arch::ThreadLog* log = threads_.provide(thread, process.memory);
    if (log != nullptr && logs_calls_) reader_.rings().give(thread, log->calls);
}

void Hooks::admit_stack(control::Process& process, const debuginfo::RawStack& walk) {
    Site& site = sites_.at(walk.frames.front().pc);
    const bool is_logged =
        std::ranges::any_of(site.hooks, [](const arch::Hook& hook) { return hook.allocator.has_value(); });
    const std::size_t depth = !is_logged                           ? 2
                              : origins_.size() < most_deep_stacks ? deep_stack
                                                                   : shallow_stack;
    const std::size_t deepest = std::min(deep_stack, trees_.reach(walk.frames, process.space));
    // Stacks that were added earlier may need more frames to tell them apart.
    for (std::size_t count = std::min(depth, deepest); count <= deepest; ++count) {
        const auto stack = native_part(walk, count, process.space, context_.stacks);
        const auto make_label = [&] {
            origins_.push_back({stack->addresses[0], stack->addresses[1],
                                context_.stacks.name(process.space, frames_of(*stack))});
            return static_cast<std::uint32_t>(origins_.size());
        };
        if (!stack || stack->deciding() < 2 || trees_.add(site.stacks, *stack, process.space, make_label))
            return;
    }
}

void Hooks::drop_spare_breakpoints(control::Process& process) const {
    for (std::size_t index = 0; index < has_hooks_.size(); ++index)
        if (control::HookOwner* each = owner(static_cast<arch::Hook::Owner>(index)))
            each->drop_spare_breakpoints(process);
}

// Calls

const Hooks::Origin* Hooks::origin_of(const arch::CallTag& tag) {
    if (tag.label != 0 && tag.label <= origins_.size()) return &origins_[tag.label - 1];
    reader_.rings().note_damage();
    return nullptr;
}

void Hooks::deliver(control::Process& process) {
    control::HookOwner* heap = owner(arch::Hook::Owner::heap);
    // The owner may hold the threads for a call, which leads here again.
    if (heap == nullptr || std::exchange(is_delivering_, true)) return;
    const std::unique_ptr<bool, void (*)(bool*)> delivering(&is_delivering_,
                                                            [](bool* flag) { *flag = false; });
    const std::uint64_t ticks = arch::read_ticks();
    threads_.stamp();
    // The times of entries are interpolated between such readings.
    if (reader_.rings().has_entries()) context_.clock.ticks_at(os::now_ns());
    while (const auto calls = reader_.read(ticks))
        for (const auto& [entry, tid, left_out] : *calls)
            if (const Origin* origin = origin_of(entry.tag))
                heap->on_logged_call(
                    process, {entry.tag.event, tid, context_.clock.time_at(entry.ticks), origin->entry,
                              origin->named, entry.pointer, entry.size, left_out});
}

/// Nothing if the call has been left without a return, as by an exception.
std::optional<debuginfo::RawStack> Hooks::stack_at_entry(control::Process& process, Tid thread,
                                                         const Origin& origin, Address frame) {
    auto registers = context_.controller.tracer().registers(thread);
    debuginfo::RawStack stack;
    if (registers) {
        arch::Registers& own = *registers;
        if (const arch::Trampoline* trampoline = image_.trampoline_at(own.ip()))
            if (const auto exit = arch::exit_from(*trampoline, own, process.memory, [] { return false; }))
                own = exit->registers;
        stack = context_.stacks.unwind_stopped(process.space, process.memory, own);
    }
    auto caller = stack.frames.begin();
    for (Address sp = registers ? registers->sp() : 0; caller != stack.frames.end(); sp = caller++->cfa)
        if (sp == frame && caller->pc == origin.returns_to) break;
    if (caller == stack.frames.end()) {
        // The thread may be on another stack by now, or in code with no unwind table.
        if (process.memory.try_read<Address>(frame - arch::call_stack_size) != origin.returns_to) return {};
        return debuginfo::RawStack{{{origin.entry, false, frame}, {origin.returns_to, true}}, {}, true};
    }
    caller->returns_here = true;
    stack.frames.insert(stack.frames.erase(stack.frames.begin(), caller), {origin.entry, false, frame});
    stack.registers.clear();
    return stack;
}

void Hooks::hand_over_calls(control::Process& process, Tid thread) {
    arch::ThreadLog* log = threads_.find(thread);
    for (std::size_t index = 0; log != nullptr && index < log->open.size(); ++index) {
        const arch::OpenCall call = std::exchange(log->open[index], {});
        control::HookOwner* its_owner = owner(arch::Hook::call_owners.at(index));
        if (call.frame <= arch::OpenCall::known_to_owner || its_owner == nullptr) continue;
        const Origin* origin = origin_of(call.tag);
        if (const auto stack =
                origin != nullptr ? stack_at_entry(process, thread, *origin, call.frame) : std::nullopt)
            its_owner->adopt_call(process, thread, *stack, call.size);
    }
}

void Hooks::review_calls(control::Process& process, Tid thread) {
    arch::ThreadLog* log = threads_.find(thread);
    for (std::size_t index = 0; log != nullptr && index < log->open.size(); ++index)
        if (control::HookOwner* its_owner = owner(arch::Hook::call_owners.at(index));
            log->open[index].frame == arch::OpenCall::known_to_owner && its_owner != nullptr &&
            !its_owner->has_open_call(process, thread))
            log->open[index].frame = 0;
}

// Ranges

bool Hooks::prepare_ranges(control::Process& process) {
    bool have_changed = false;
    for (std::size_t index = 0; index < ranges_.size(); ++index)
        if (control::HookOwner* its_owner = owner(static_cast<arch::Hook::Owner>(index)))
            have_changed |= ranges_[index].prepare(its_owner->wanted_ranges(process));
    return have_changed;
}

void Hooks::commit_ranges() {
    for (RangeList& list : ranges_) list.commit();
}

}  // namespace trapline::patch
