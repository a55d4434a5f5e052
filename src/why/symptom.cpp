#include "why/symptom.hpp"

#include <fmt/format.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include "base/text.hpp"
#include "control/crash.hpp"
#include "debuginfo/lookup/symbol.hpp"
#include "debuginfo/variables/location.hpp"
#include "os/clock.hpp"

#include "ptrace/signal_decoder.hpp"
#include "why/bad_word.hpp"

namespace trapline::why {
namespace {

/// What the GNU C library has printed before it aborted.
std::string abort_message(control::Process& process) {
    const auto found = debuginfo::find_symbols(process.space, {.path = {"__abort_msg"}},
                                               debuginfo::Wanted::variable, debuginfo::Reach::mapped_files);
    const Address record =
        found.empty() ? 0 : process.memory.try_read<Address>(found.front().address()).value_or(0);
    std::string text(400, '\0');
    process.memory.read_some(record + sizeof(unsigned), std::as_writable_bytes(std::span(text)));
    return text.substr(0, text.find_first_of(std::string_view("\n\0", 2)));
}

/// Of the registers that hold the value, the likeliest: a result's, or an argument's.
std::optional<arch::Location> register_holding(const arch::Registers& registers,
                                               const debuginfo::Storage& storage, std::size_t size,
                                               Memory& memory, bool has_returned) {
    std::uint64_t value = 0;
    if (size == 0 || size > sizeof value ||
        !storage.read(memory, std::as_writable_bytes(std::span(&value, 1)).first(size)))
        return {};
    std::vector<int> numbers;
    if (storage.in_register) numbers.push_back(*storage.in_register);
    if (has_returned) numbers.push_back(arch::result_register());
    for (std::size_t index = 0; const auto number = arch::argument_register(index, arch::Abi::native);
         ++index)
        numbers.push_back(*number);
    for (int number = 0; number < arch::Registers::count; ++number) numbers.push_back(number);
    for (const int number : numbers)
        if ((registers.general[number] ^ value) << (sizeof value - size) * 8 == 0)
            return arch::Location{arch::Location::Kind::general, number, {0, size}};
    return {};
}

}  // namespace

std::optional<WrongValue> WrongValue::of(const ExplainOptions& options) {
    if (options.expression.empty() && options.at.empty() && options.at_if.empty()) return {};
    if (options.expression.empty() || options.at.empty())
        throw Error(Error::Kind::usage, "a wrong value needs both EXPR and --at",
                    "for example: trapline why total --at print --at-if 'total < 0' -- ./shop");
    WrongValue wanted{expr::parse_expression(options.expression), *expr::parse_code_place(options.at)};
    if (!options.at_if.empty()) wanted.condition = expr::parse_expression(options.at_if);
    return wanted;
}

bool Symptom::resembles(const Symptom& other) const {
    // Further out, a smashed stack has whatever the addresses make of it.
    constexpr std::size_t frames_compared = 2;
    const auto place_of = [](const Frame& frame) {
        return std::tuple(frame.module, frame.function, frame.module.empty() ? 0 : frame.offset);
    };
    const auto own_frames = [&](const Symptom& symptom) {
        std::vector<decltype(place_of(Frame()))> places;
        for (const Frame& frame : symptom.stack) {
            if (frame.module.empty() || places.size() == frames_compared) break;
            if (!places.empty() || !frame.address || !symptom.program->is_library(*frame.address))
                places.push_back(place_of(frame));
        }
        return places;
    };
    const auto mine = own_frames(*this);
    const auto others = own_frames(other);
    const auto [left, right] = std::ranges::mismatch(mine, others);
    return signal == other.signal && message == other.message &&
           (left == mine.end() || right == others.end());
}

struct SymptomFinder::Breakpoints final : control::ProcessData {
    struct Place {
        expr::CodePoint point;
        expr::Bound value;
        std::optional<expr::Bound> condition;
    };

    Address program_entry = 0;
    std::map<Address, Place> places;
    /// For `FUNC:return`: by the address and the stack pointer that an open call will return with, its place.
    std::map<std::pair<Address, Address>, Address> returns;
    std::map<Address, control::Change> breakpoints;

    std::shared_ptr<ProcessData> forked(control::Process& /*child*/, Tid /*creator*/) const override {
        const auto copy = std::make_shared<Breakpoints>();
        copy->places = places;
        copy->returns = returns;
        for (const auto& [address, change] : breakpoints) copy->breakpoints[address];
        return copy;
    }
};

void SymptomFinder::look_up(control::Process& process) {
    auto& state = process.state<Breakpoints>();
    std::optional<Error> failure;
    for (const expr::CodePoint& point : expr::find_code(process.space, wanted_->at.where)) {
        try {
            const expr::Scope scope{.at = point, .returned = wanted_->at.on_return};
            Breakpoints::Place place{point, expr::Bound(wanted_->value, process.space, scope)};
            if (wanted_->condition) place.condition.emplace(*wanted_->condition, process.space, scope);
            const Address address = wanted_->at.on_return ? point.entry : point.address;
            state.places.emplace(address, std::move(place));
            state.breakpoints[address] = command_.controller.pause(process).add_breakpoint(address);
        } catch (const Error& error) {
            if (!failure) failure = error;
        }
    }
    if (state.places.empty() && failure) throw Error(*failure);
    has_looked_up_ = true;
}

void SymptomFinder::await_libraries(control::Process& process) {
    auto& state = process.state<Breakpoints>();
    state.program_entry = os::auxiliary_value(process.pid, AT_ENTRY).value_or(0);
    state.breakpoints[state.program_entry] =
        command_.controller.pause(process).add_breakpoint(state.program_entry);
}

void SymptomFinder::begin(Execution& run) {
    if (!wanted_ && pools_.empty()) return;
    while (!has_reached_entry_) {
        const auto stop = run.next();
        if (!stop) return;
        on_stop(run, *stop);
    }
    // A program with no debug information of its own may be a wrapper, such as a shell.
    if (lookup_failure_ && (lookup_failure_->kind() != Error::Kind::not_found || has_own_dwarf_))
        throw Error(*lookup_failure_);
}

Symptom SymptomFinder::symptom_at(control::Process& process, const Execution::Member& member,
                                  const arch::Registers& registers, const Event& event) {
    process.space.refresh();

    Symptom symptom{
        .subject = {member.descent, member.execs},
        .moment = {nullptr, member.key, event, 0, 0, registers, os::processor_time_of(process.pid)}};
    symptom.stack =
        stacks_.name(process.space, stacks_.unwind_stopped(process.space, process.memory, registers).frames);
    symptom.program = std::make_shared<Program>(process, stacks_, pools_);
    return symptom;
}

void SymptomFinder::on_breakpoint(control::Process& process, const Execution::Member& member,
                                  const trace::Stop& stop) {
    auto& state = process.state<Breakpoints>();
    const Address address = *stop.address;
    if (address == state.program_entry) {
        state.breakpoints.erase(std::exchange(state.program_entry, 0));
        process.space.refresh();
        has_reached_entry_ = true;
        has_own_dwarf_ = debuginfo::has_own_dwarf(*process.space.modules().front().module);
        try {
            // A name with its library's may be loaded later.
            for (const heap::Pool& pool : pools_)
                if (pool.allocate.find(".so") == std::string::npos)
                    heap::find_pool(process.space, pool, heap::first_pool_layer);
            if (wanted_) look_up(process);
        } catch (const Error& error) {
            if (!lookup_failure_ || has_own_dwarf_) lookup_failure_ = error;
        }
        return;
    }
    const Event event = Event::arrival_at(address);
    const std::uint64_t count = ++counts_[{stop.tid, event}];
    const auto walk = stacks_.unwind_stopped(process.space, process.memory, stop.registers);
    auto place = state.places.find(address);
    if (wanted_->at.on_return) {
        if (place != state.places.end() && walk.frames.size() > 1) {
            const Address back = walk.frames[1].pc;
            state.returns[{back, walk.frames[0].cfa}] = address;
            if (!state.breakpoints.contains(back))
                state.breakpoints[back] = command_.controller.pause(process).add_breakpoint(back);
        }
        const auto returned = state.returns.extract({address, stop.registers.sp()});
        place = returned ? state.places.find(returned.mapped()) : state.places.end();
    }
    if (place == state.places.end()) return;

    const expr::Moment now{process.memory, &walk, stop.registers.thread_pointer};
    const std::optional<bool> holds = place->second.condition ? place->second.condition->holds(now) : true;
    had_unknown_condition_ |= !holds;
    if (holds != true) return;
    const expr::Bound& value = place->second.value;
    found_ = symptom_at(process, member, stop.registers, event);
    found_->moment.count = count;
    found_->wrong_value = fmt::format("{} is {}", wanted_->value.text, to_string(value.value(now)));
    const debuginfo::Storage storage = value.storage(now);
    const std::uint64_t size = value.shape().range.size();
    found_->location =
        storage.address
            ? arch::Location::of_memory(
                  {*storage.address, *storage.address + std::clamp<std::uint64_t>(size, 1, sizeof(Address))})
            : register_holding(stop.registers, storage, size, process.memory, wanted_->at.on_return);
    for (control::Process* each : command_.controller.processes().all())
        if (each->data<Breakpoints>() != nullptr) {
            command_.controller.pause(*each);
            each->attach<Breakpoints>(nullptr);
        }
}

void SymptomFinder::on_signal(control::Process& process, const Execution::Member& member,
                              const trace::Stop& stop) {
    const std::uint64_t count = ++counts_[{stop.tid, Event()}];
    const trace::Tracee thread(stop.tid);
    const siginfo_t info = thread.signal_info();
    const int signal = signal_at(stop);
    // The handler of an earlier one may have raised it, or have faulted.
    on_ending(process, stop);
    // Any other that was sent, and not caused, has no cause in this program's memory.
    if (found_ || (info.si_code <= 0 && (signal != SIGABRT || info.si_pid != stop.pid.value))) return;

    trace::Stop fatal = stop;
    fatal.registers = thread.registers();
    fatal.signal = signal;
    fatal.address = trace::fault_address(info);
    Symptom symptom = symptom_at(process, member, fatal.registers, {});
    symptom.moment.count = count;
    symptom.signal = signal;
    symptom.crash = control::describe_crash(process, fatal, stacks_);
    if (signal == SIGABRT) symptom.message = abort_message(process);
    if (signal == SIGSEGV && command_.runs == 1 && arch::knows_dataflow(arch::abi_of(fatal.registers)))
        symptom.bad_word = describe_bad_word(*symptom.program, process, fatal.registers);
    suspects_.insert_or_assign(stop.tid, std::move(symptom));
}

/// The thread is about to end its process, or to get another signal. Is it still in the handler of a fault?
void SymptomFinder::on_ending(control::Process& process, const trace::Stop& stop) {
    const auto suspect = suspects_.find(stop.tid);
    if (suspect == suspects_.end()) return;
    const auto frames =
        stacks_.unwind_stopped(process.space, process.memory, trace::Tracee(stop.tid).registers()).frames;
    const auto is_interrupted = [&](const debuginfo::RawFrame& frame) {
        return !frame.returns_here && frame.pc == suspect->second.moment.registers.ip();
    };
    if (!frames.empty() && std::any_of(frames.begin() + 1, frames.end(), is_interrupted))
        found_ = suspect->second;
}

void SymptomFinder::on_stop(Execution& run, const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    const Execution::Member* member = run.member(stop.tid);
    control::Process* process = command_.controller.processes().find(stop.pid);
    if (found_ || member == nullptr || process == nullptr) return;
    if (stop.kind == born && stop.pid != stop.parent) {
        // The child goes on with its parent's key, and so with its counts.
        for (const auto& [key, count] : std::map(counts_))
            if (key.first == stop.creator) counts_[{stop.tid, key.second}] = count;
        if (auto* state = process->data<Breakpoints>())
            for (auto& [address, change] : state->breakpoints)
                change = command_.controller.pause(*process).add_breakpoint(address);
    }
    if (stop.kind == exec)
        std::erase_if(counts_, [&](const auto& entry) { return entry.first.first == stop.tid; });
    if (stop.kind == exec && (wanted_ || (!pools_.empty() && !has_reached_entry_))) await_libraries(*process);
    if (stop.kind == breakpoint) on_breakpoint(*process, *member, stop);
    if (wanted_) return;
    if (is_crash_signal(signal_at(stop))) {
        on_signal(*process, *member, stop);
    } else if (stop.kind == syscall_entry && stop.syscall.number == SYS_exit_group) {
        on_ending(*process, stop);
    } else if (const auto suspect = suspects_.find(stop.tid);
               stop.kind == crash && suspect != suspects_.end() && suspect->second.signal == stop.signal) {
        found_ = suspect->second;
    }
}

std::optional<Symptom> SymptomFinder::find(Execution& run, bool to_the_end) {
    while (to_the_end || !found_) {
        const auto stop = run.next();
        if (!stop) break;
        on_stop(run, *stop);
    }
    return found_;
}

std::string SymptomFinder::doubt() const {
    if (wanted_ && !has_looked_up_ && lookup_failure_) return lookup_failure_->what();
    return had_unknown_condition_ ? "--at-if could not be worked out at some arrivals" : "";
}

}  // namespace trapline::why
