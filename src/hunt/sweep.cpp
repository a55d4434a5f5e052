#include "hunt/sweep.hpp"

#include "debuginfo/modules/module.hpp"
#include "hunt/exemptions.hpp"
#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

constexpr std::size_t most_sites = 1 << 16;
constexpr std::size_t most_words = 1 << 16;
constexpr std::uint32_t most_removals = 12;
constexpr std::uint32_t calls_followed = 8;

/// A thread that has had its turn, and runs on, gets so long to meet a new hold.
constexpr std::uint64_t least_wait_ns = 200'000;

bool is_worth_a_hold(const Program& program, const arch::Registers& /*registers*/,
                     const arch::Preview& preview, Range range) {
    return !preview.atomic && !is_constant(program->space, range.begin);
}

/// The system's libraries are large, and are found through the calls into them.
bool is_the_users(const debuginfo::Module& module) {
    return !module.path().starts_with("/usr/lib") && !module.path().starts_with("/lib") &&
           !is_runtime(module);
}

std::uint64_t scrambled(std::uint64_t number, std::uint64_t seed) {
    return std::mt19937_64(number ^ seed)();
}

}  // namespace

SweepPlan SweepPlan::for_run(std::uint64_t run, const History& history, Sampler& sampler) {
    constexpr std::uint32_t furthest_visit = 24;
    if (run == 0) return {};
    const std::uint64_t shuffle = sampler.random(UINT64_MAX) + 1;
    if (run % 2 == 1 && history.has_sharing())
        return {.is_directed = true,
                .last_held = run % 4 == 3 ? furthest_visit / 2 : 0,
                .shuffle = shuffle,
                .youngest_first = run % 8 == 1 || sampler.random(2) == 0};
    // The first pass of a loop is often a special case.
    if (run <= 2) return {.first_held = 2, .last_held = 2, .last_counted = furthest_visit};
    const auto visit = static_cast<std::uint32_t>(run % 4 == 0 ? 1 : 1 + sampler.random(furthest_visit));
    return {.first_held = visit,
            .last_held = visit,
            .last_counted = visit,
            .shuffle = shuffle,
            .youngest_first = sampler.random(2) == 0};
}

Sweep::Sweep(const control::Paused& paused, const SweepTools& tools, SweepPlan plan)
    : pid_(paused.process().pid),
      tools_(tools),
      plan_(plan),
      program_(tools.sampler.program(pid_)),
      breakpoints_(paused),
      turns_(plan.is_directed ? Turns(10 * os::millisecond, 300 * os::millisecond)
                              : Turns(3 * os::millisecond, 20 * os::millisecond)) {
    add_own_functions();
}

/// These need not be called from any code that has been read: a runtime may get them from a table.
void Sweep::add_own_functions() {
    constexpr std::size_t most_code = 1 << 20;
    for (const debuginfo::LoadedModule& loaded : program_->space.modules()) {
        const debuginfo::Section* code = loaded.module->file().section(".text");
        if (!is_the_users(*loaded.module) || code == nullptr || code->bytes.size() > most_code) continue;
        for (const debuginfo::Symbol& symbol : loaded.module->own_symbols())
            if (symbol.kind == debuginfo::Symbol::Kind::function) add_entry(loaded.bias + symbol.address);
    }
}

/// Code without call frame information may be no compiler's, and may be copied elsewhere, as V8's built-ins
/// are.
std::optional<Range> Sweep::function_at(Address address) const {
    debuginfo::AddressSpace& space = program_->space;
    if (sites_.size() >= most_sites || space.is_volatile(address) || is_in_runtime(space, address)) return {};
    const auto loaded = space.module_at(address);
    return loaded && loaded->module->frame_at(address - loaded->bias) ? space.function_at(address)
                                                                      : std::nullopt;
}

void Sweep::add_entry(Address address) {
    if (functions_.contains(address) || sites_.contains(address)) return;
    const auto function = function_at(address);
    if (function && function->begin == address && breakpoints_.insert(address))
        sites_[address].is_entry = true;
}

void Sweep::add_function_at(Address address) {
    const auto function = function_at(address);
    if (!function || !functions_.insert(function->begin).second) return;
    if (const auto entry = sites_.find(function->begin);
        entry != sites_.end() && std::exchange(entry->second.is_entry, false))
        breakpoints_.remove(function->begin);
    const FunctionOutline outline = tools_.reader.read(program_->space, *function);
    if (!outline.is_regular) return;
    for (const HoldPoint& point : outline.points) add_point(point);
    for (const Address call : outline.indirect_calls)
        if (breakpoints_.insert(call)) sites_[call].calls_to_follow = calls_followed;
    for (const Address callee : outline.callees) add_entry(callee);
}

void Sweep::add_point(const HoldPoint& point) {
    Site site{.point = point,
              .code = site_of(program_, point.instruction),
              .visits_wanted = std::max(plan_.last_held, plan_.last_counted)};
    if (plan_.is_directed) {
        const auto* visits = tools_.history.shared_visits(site.code);
        if (visits == nullptr) return;
        site.visits_wanted = std::max(site.visits_wanted, visits->empty() ? 1 : *visits->rbegin());
    }
    if (breakpoints_.insert(point.instruction)) sites_[point.instruction] = std::move(site);
}

void Sweep::learn(const debuginfo::RawStack& unwound) {
    program_ = tools_.sampler.program(pid_);
    for (const debuginfo::RawFrame& frame : unwound.frames) add_function_at(frame.lookup_pc());
}

/// A breakpoint goes when any thread has had enough of it, and comes back for one that has not.
void Sweep::restore_breakpoints_for(Tid tid) {
    std::erase_if(removed_, [&](Address address) {
        Site& site = sites_.at(address);
        const auto visits = site.visits.find(tid);
        if (visits != site.visits.end() && visits->second >= site.visits_wanted) return false;
        breakpoints_.insert(address);
        return true;
    });
}

void Sweep::on_birth(Tid creator, Tid born) {
    turns_.begin(creator);
    restore_breakpoints_for(born);
}

void Sweep::on_end(Tid tid) {
    turns_.forget(tid);
    look_ns_ = 0;
}

void Sweep::on_breakpoint(const trace::Stop& stop) {
    const auto site = sites_.find(*stop.address);
    if (site == sites_.end() || tools_.holds.find(stop.tid) != nullptr) return;
    turns_.begin(stop.tid);
    if (site->second.is_entry) add_function_at(site->first);
    if (site->second.calls_to_follow != 0)
        follow_call(stop.tid, site->first);
    else if (site->second.point)
        visit(stop.tid, stop.registers);
    else
        breakpoints_.remove(site->first);
}

void Sweep::follow_call(Tid tid, Address call) {
    if (--sites_.at(call).calls_to_follow == 0) breakpoints_.remove(call);
    const auto registers = step(tid, call) ? tools_.sampler.tracer().registers(tid) : std::nullopt;
    if (!registers) return;
    program_ = tools_.sampler.program_with(pid_, registers->ip());
    add_function_at(registers->ip());
}

/// Stepping with the breakpoint in place would stop every other thread.
bool Sweep::step(Tid tid, Address ip) {
    const bool has_breakpoint = breakpoints_.contains(ip);
    breakpoints_.remove(ip);
    const bool is_done = tools_.sampler.tracer().stepper().step(tid);
    if (has_breakpoint) breakpoints_.insert(ip);
    return is_done;
}

/// Gets a thread past the breakpoint of a visit that has been counted.
void Sweep::pass(Tid tid, Address ip) {
    if (!breakpoints_.contains(ip)) return;
    Site& site = sites_.at(ip);
    const auto has_had_enough = [&](Tid thread) {
        const auto visits = site.visits.find(thread);
        return visits != site.visits.end() && visits->second >= site.visits_wanted;
    };
    if (site.visits[tid] <= site.visits_wanted &&
        !std::ranges::all_of(tools_.sampler.tracer().threads(pid_), has_had_enough)) {
        step(tid, ip);
        return;
    }
    remove_for_now(ip);
}

void Sweep::remove_for_now(Address ip) {
    breakpoints_.remove(ip);
    if (++sites_.at(ip).removals < most_removals) removed_.insert(ip);
}

bool Sweep::is_alone(Tid tid) {
    return waiting_.empty() && std::ranges::all_of(tools_.sampler.tracer().threads(pid_), [&](Tid other) {
               return other == tid || turns_.is_blocked(other);
           });
}

bool Sweep::is_held_at(const Site& site, std::uint32_t visit) const {
    if (visit >= plan_.first_held && visit <= plan_.last_held) return true;
    const auto* visits = plan_.is_directed ? tools_.history.shared_visits(site.code) : nullptr;
    return visits != nullptr && (visits->empty() ? visit == 1 : visits->contains(visit));
}

void Sweep::note_use(Tid tid, const HeldAccess& access) {
    constexpr std::size_t most_uses = 8;
    const Use use{tid, access.visit, access.pending.range, writes(access.pending.access)};
    const Address word = arch::word_around(use.range.begin).begin;
    if (uses_.size() == most_words && !uses_.contains(word)) return;
    std::vector<Use>& uses = uses_[word];
    for (const Use& other : uses) {
        if (other.tid == tid || !other.range.overlaps(use.range) || !(other.writes || use.writes)) continue;
        tools_.history.note_sharing(other.visit);
        tools_.history.note_sharing(use.visit);
    }
    if (std::ranges::any_of(
            uses, [&](const Use& other) { return other.tid == tid && other.visit.site == use.visit.site; }))
        return;
    if (uses.size() == most_uses) uses.erase(uses.begin());
    uses.push_back(use);
}

/// Counts a visit, and returns its accesses. Nothing if one has met a held thread's, and has been made.
std::optional<std::vector<HeldAccess>> Sweep::examine(Tid tid, Site& site, const arch::Registers& registers) {
    const Visit visit{site.code, ++site.visits[tid]};
    std::vector<HeldAccess> accesses;
    for (PendingAccess& pending :
         tools_.sampler.pending(program_, registers, site.point->callee, is_worth_a_hold)) {
        const HeldAccess& access = accesses.emplace_back(HeldAccess{std::move(pending), visit});
        note_use(tid, access);
        if (tools_.holds.compare(program_, tid, access)) return {};
    }
    return accesses;
}

void Sweep::visit(Tid tid, arch::Registers registers) {
    Site& first = sites_.at(registers.ip());
    auto accesses = examine(tid, first, registers);
    if (!accesses) return;
    if (accesses->empty() || !is_held_at(first, first.visits[tid])) return pass(tid, registers.ip());

    if (is_alone(tid)) {
        // A hold would end at once. The visit is kept for a time when other threads run.
        tools_.holds.count_unopposed(first.code);
        --first.visits[tid];
        return remove_for_now(registers.ip());
    }

    // One hold at the store serves for the loads before it too.
    const Address store = first.point->next_store;
    while (sites_.contains(store) && registers.ip() < store) {
        const Address before = registers.ip();
        const auto after = step(tid, before) ? tools_.sampler.tracer().registers(tid) : std::nullopt;
        if (!after || after->ip() <= before || after->ip() > store) return;
        registers = *after;
        const auto site = sites_.find(registers.ip());
        if (site == sites_.end() || !site->second.point) continue;
        const auto more = examine(tid, site->second, registers);
        if (!more) return;
        accesses->insert(accesses->begin(), more->begin(), more->end());
    }
    hold({program_, tid, registers.ip(), std::move(*accesses)});
}

void Sweep::hold(Hold hold) {
    // A store can meet any access, and a load only a store.
    constexpr std::uint64_t longer_for_a_store = 6;
    constexpr std::uint64_t most_shuffled = 32;
    const HeldAccess& access = hold.accesses.front();
    std::uint64_t order = ++holds_so_far_ + (writes(access.pending.access) ? longer_for_a_store : 0);
    if (plan_.shuffle != 0) order += scrambled(access.visit.site.address, plan_.shuffle) % most_shuffled;
    waiting_.push_back({hold.tid, hold.ip, order});
    tools_.holds.add(std::move(hold));
    changed_ns_ = os::now_ns();
    look_ns_ = waited_ns_ = 0;
}

std::optional<std::uint64_t> Sweep::deadline_ns() const noexcept {
    return waiting_.empty() ? std::nullopt : std::optional(look_ns_);
}

bool Sweep::have_others_had_turns() {
    trace::Tracer& tracer = tools_.sampler.tracer();
    std::vector<Tid> others = tracer.threads(pid_);
    std::erase_if(others, [&](Tid tid) { return tools_.holds.find(tid) != nullptr; });
    const auto is_stopped = [&](Tid tid) { return tracer.stopped(tid) != nullptr; };
    if (std::ranges::any_of(others, is_stopped)) return false;
    if (tracer.is_running(pid_) && os::now_ns() < changed_ns_ + least_wait_ns) return false;
    return std::ranges::all_of(others, [&](Tid tid) { return turns_.is_over(tid); });
}

void Sweep::release(std::vector<Waiting>::iterator waiting) {
    const auto [tid, ip, order] = *waiting;
    waiting_.erase(waiting);
    tools_.holds.release(tid);
    restore_breakpoints_for(tid);
    // To prove a race, it may have been stepped already.
    if (const auto registers = tools_.sampler.tracer().registers(tid); registers && registers->ip() == ip)
        pass(tid, ip);
    turns_.begin(tid);
    changed_ns_ = os::now_ns();
    waited_ns_ = 0;
}

void Sweep::on_deadline() {
    constexpr std::uint64_t shortest_look_ns = 100'000;
    constexpr std::uint64_t longest_look_ns = os::millisecond;
    // A thread may get no processor at all, or be kept stopped.
    constexpr std::uint64_t longest_pause_ns = 2000 * os::millisecond;
    // Threads that keep waking each other never finish their turns.
    const std::uint64_t most_turns_ns = (plan_.is_directed ? 300 : 20) * os::millisecond;

    const auto has_raced = [&](const Waiting& each) { return tools_.holds.find(each.tid) == nullptr; };
    for (auto raced = waiting_.begin();
         (raced = std::ranges::find_if(waiting_, has_raced)) != waiting_.end();)
        release(raced);
    if (waiting_.empty()) return;

    const bool is_time = have_others_had_turns();
    const std::uint64_t elapsed_ns = turns_.take_elapsed_ns();
    tools_.pace.use_allowance(elapsed_ns);
    waited_ns_ += elapsed_ns;
    if (is_time || waited_ns_ > most_turns_ns || os::now_ns() > changed_ns_ + longest_pause_ns) {
        tools_.pace.use_allowance(least_wait_ns);
        auto next = std::ranges::min_element(waiting_, {}, &Waiting::order);
        for (auto each = waiting_.begin(); each != waiting_.end(); ++each)
            if (each->ip == next->ip &&
                (plan_.youngest_first ? each->tid > next->tid : each->tid < next->tid))
                next = each;
        release(next);
    }
    const std::uint64_t now = os::now_ns();
    look_ns_ = now + std::clamp((now - changed_ns_) / 2, shortest_look_ns, longest_look_ns);
}

void Sweep::release_all() {
    for (const Waiting& each : std::exchange(waiting_, {})) tools_.holds.release(each.tid);
}

}  // namespace trapline::hunt
