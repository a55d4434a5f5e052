#include "why/starting_point.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>

#include "report/wording.hpp"

namespace trapline::why {
namespace {

/// Addresses below this are a null pointer's, plus the offset of a member.
constexpr Address null_region = 1 << 16;

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != text.npos; });
}

/// Does the routine read its third argument before it overwrites that register?
bool takes_length(Program& program, Address pc) {
    const arch::Location length = argument_location(2);
    const auto is_it = [&](const arch::Location& each) { return each.overlaps(length); };
    for (const arch::Operation& each : program.listing(pc)) {
        if (std::ranges::any_of(each.sources, is_it) || std::ranges::any_of(each.offsets, is_it)) return true;
        if (std::ranges::any_of(each.results, is_it)) break;
    }
    return false;
}

/// As the first line of the symptom's stack has it, inlined or not.
std::string function_at(Program& program, Address pc) {
    const debuginfo::RawFrame raw{pc};
    return report::function_of(program.stacks.name(program.space, {&raw, 1}).front());
}

std::string describe_pointer(Address value) {
    return value == 0 ? "a null pointer" : fmt::format("the pointer {:#x}", value);
}

}  // namespace

std::string describe_symptom(const Symptom& symptom) {
    if (!symptom.crash) return symptom.wrong_value;
    if (!symptom.message.empty()) return symptom.message;
    return symptom.crash->signal +
           (symptom.crash->address ? fmt::format(" at address {:#x}", *symptom.crash->address) : "") +
           (symptom.bad_word.empty() ? "" : "; " + symptom.bad_word);
}

bool StartFinder::never_returns(Address pc) {
    using enum arch::Operation::Flow;
    const auto& listing = program_.listing(pc);
    return !listing.empty() && std::ranges::none_of(listing, [&](const arch::Operation& each) {
        const bool leaves = each.target && program_.entry_of(*each.target) != program_.entry_of(pc);
        return each.flow == ret ||
               (each.flow == jump && leaves && program_.entry_of(*each.target) == each.target &&
                !program_.is_cold_part(*each.target));
    });
}

/// `free` and `realloc` fail most often because of the pointer that they are given.
/// Returns whether that is sure.
bool StartFinder::check_freed_pointer(const Position& inside) {
    const auto allocator = allocator_call(program_, inside.step());
    if (!allocator || !program_.releases(allocator->pc) ||
        program_.allocator_function(allocator->pc)->block_argument != 0)
        return false;
    const auto call = slicer_.arguments(inside, *allocator->call, allocator->pc);
    if (!call) return false;
    Judgement judgement =
        evidence_.of_free(*call, mentions(symptom_.message, {"double free detected", "(fasttop)"}));
    const Address given = *(*call)->value_of(argument_location(0));
    if (judgement.is_sure()) {
        start_.judgement = std::move(judgement);
        start_.bytes = {given, given};
    } else if (!judgement.is_within_bounds) {
        const Derivation::Root root = judgement.pointer.root;
        start_.operands.push_back(
            {argument_location(0), *call, root == Derivation::Root::heap ? Use::number : Use::pointer});
        start_.text +=
            fmt::format("; {} was given {:#x}", describe_code(program_, allocator->pc, false), given);
        if (root != Derivation::Root::unknown)
            start_.text += ", which is " + (judgement.allocation
                                                ? describe_in_block(given, judgement.allocation->address,
                                                                    judgement.allocation->size)
                                                : "not from the heap");
        if (root != Derivation::Root::unknown) return true;
    }
    // A flag in the block's header steers the allocator, and so is on the way of no value.
    if (!start_.judgement && program_.allocator_function(allocator->pc)->has_chunk_header && !is_wild(given))
        start_.operands.push_back(
            {arch::Location::of_memory({given - sizeof(Address), given}), *call, Use::bookkeeping});
    return start_.judgement.has_value();
}

void StartFinder::start_at_branch(const Position& before, Use use) {
    start_.at = before;
    if (const auto branch = slicer_.last_branch(before))
        start_.operands.push_back({arch::Location::of_flags(), *branch, use});
}

/// The check that has failed is in the caller of the outermost function that only reports and ends.
void StartFinder::start_at_abort(const Position& end) {
    constexpr int deepest_report = 16;
    const Call* reporter = nullptr;
    std::string names;
    // glibc's `__assert_fail` may have left by jumps, for a cold part that calls `abort`.
    bool expects_cold_reporter = mentions(symptom_.message, {"Assertion `"});
    Address pc = end->ip();
    const Call* call = end->call.get();
    for (int depth = 0; call != nullptr && depth < deepest_report;
         ++depth, pc = call->returns_to - 1, call = call->caller.get()) {
        const std::string name = program_.symbol_at(pc);
        const bool is_library = program_.is_library(pc);
        if (!is_library &&
            !mentions(name, {"abort", "assert", "Assert", "fail", "Fail", "fatal", "Fatal", "panic", "die"}))
            break;
        // The functions that throw for the library, such as `__throw_length_error`, are cold all through.
        const bool has_thrown = mentions(names, {"__cxa_throw"});
        const bool only_reports =
            never_returns(pc) &&
            (!program_.is_cold_part(pc) ||
             (is_library && (has_thrown || std::exchange(expects_cold_reporter, false))));
        if (!only_reports && !is_library) break;
        if (only_reports || (reporter == nullptr && !program_.is_library(call->returns_to))) reporter = call;
        names += name + ' ';
    }
    if (mentions(names, {"__cxa_throw", "__cxa_rethrow"})) start_.text = "an exception was not caught";
    const auto site = reporter != nullptr ? slicer_.call_site(end, *reporter) : std::nullopt;
    if (!site) return;
    start_.at = site;
    if (mentions(names, {"__chk_fail"}) && !mentions(names, {"stack_chk_fail"})) {
        start_.judgement = {
            Cause::Kind::overflow,
            "the call would have written past the end of its destination, and _FORTIFY_SOURCE "
            "has stopped it"};
        return;
    }
    const bool is_allocator = allocator_call(program_, site->step()).has_value();
    if (mentions(names, {"__cxa_pure_virtual"}) && (*site)->operation.operand) {
        start_.text = "a pure virtual function was called";
        start_.operands.push_back({*(*site)->operation.operand, *site});
    } else if (!is_allocator || !check_freed_pointer(*site))
        start_at_branch(*site, is_allocator                          ? Use::bookkeeping
                               : mentions(names, {"stack_chk_fail"}) ? Use::canary
                                                                     : Use::number);
}

/// The thread stands where there is no code.
void StartFinder::start_at_jump(const Position& end) {
    const Address target = end->ip();
    const Range slot{end->registers.sp() - sizeof(Address), end->registers.sp()};
    Memory& memory = timeline_.visit(end.moment()).process().memory;
    const bool may_have_returned = memory.try_read<Address>(slot.begin) == target;
    const Address return_address = memory.try_read<Address>(slot.end).value_or(0);
    const arch::Operation* site = program_.instruction_before(return_address);
    const bool was_called = site != nullptr && site->flow == arch::Operation::Flow::call;

    const auto caller = std::make_shared<Call>(Call{slot.end + sizeof(Address), return_address});
    const auto jumped = was_called ? windows_.ending_at(end.moment(), caller) : std::nullopt;
    if (const auto jump =
            jumped && jumped->index > 0 ? std::optional(jumped->at(jumped->index - 1)) : std::nullopt;
        jump && (*jump)->operation.operand) {
        start_.at = jump;
        start_.text = fmt::format("{} jumped to {:#x}, where there is no code",
                                  function_at(program_, (*jump)->ip()), target);
        start_.operands.push_back({*(*jump)->operation.operand, *jump});
    } else if (may_have_returned) {
        start_.text = fmt::format("a function returned to {:#x}, where there is no code", target);
        start_.operands.push_back({arch::Location::of_memory(slot), end});
    }
}

/// Returns false if none of the routine's arguments is wrong in itself.
bool StartFinder::start_at_routine(const Position& end, Address fault, bool is_write) {
    const auto call = slicer_.arguments(end, *end->call, end->ip());
    if (!call) return false;
    const auto argument = [&](std::size_t index) { return *(*call)->value_of(argument_location(index)); };
    const std::string routine = function_at(program_, end->ip());
    constexpr std::uint64_t absurd_length = std::uint64_t{1} << 30;
    const std::uint64_t length = takes_length(program_, end->ip()) ? argument(2) : 0;
    const auto blame_length = [&] {
        start_.text = fmt::format("{} was given a length of {}", routine, report::grouped(length));
        start_.operands.push_back({argument_location(2), *call, Use::number});
        return true;
    };
    for (const std::size_t index : {0, 1}) {
        const os::Mapping* mapping = program_.mapping_at(argument(index));
        const bool is_refused =
            mapping == nullptr || (mapping->protection & (is_write ? PROT_WRITE : PROT_READ)) == 0;
        if (!is_refused ||
            fault + os::page_size() - argument(index) >
                2 * os::page_size() + std::min(length, absurd_length) ||
            (is_write && index != 0))
            continue;
        start_.text = fmt::format("{} was given {}", routine, describe_pointer(argument(index)));
        start_.operands.push_back({argument_location(index), *call});
        return true;
    }
    return (length >= absurd_length || (length != 0 && !is_write)) && blame_length();
}

void StartFinder::start_at_access(const Position& end) {
    const arch::Operation& operation = end->operation;
    const std::optional<Address> given = symptom_.crash->address;
    const auto has_faulted = [&](const std::optional<arch::MemoryUse>& use) {
        return use && ((given && use->range.contains(*given)) || is_wild(use->range.begin));
    };
    const bool is_write = has_faulted(operation.store) &&
                          (!has_faulted(operation.load) || operation.store->range == operation.load->range);
    if (!is_write && !has_faulted(operation.load) && operation.operand) {
        start_.text =
            fmt::format("{} was to {} to {:#x}, where there is no code", function_at(program_, end->ip()),
                        operation.pops ? "return" : "jump", end->value_of(*operation.operand).value_or(0));
        start_.operands.push_back({*operation.operand, end});
        return;
    }
    if (!operation.load && !operation.store) return;
    const arch::MemoryUse& use = is_write || !operation.load ? *operation.store : *operation.load;
    const Address fault = given && use.range.contains(*given) ? *given : use.range.begin;
    const bool is_allocator = allocator_call(program_, end.step()).has_value();
    const char* verb = is_write ? "wrote" : "read";
    start_.bytes = {fault, fault + std::min<std::uint64_t>(use.range.size(), sizeof(Address))};
    start_.text = fmt::format("{} {} at {:#x}", function_at(program_, end->ip()), verb, fault);

    if (is_allocator && check_freed_pointer(end)) return;
    const std::size_t operands_before = start_.operands.size();
    const bool has_wrong_argument =
        !is_allocator && is_in_routine(program_, end.step()) && start_at_routine(end, fault, is_write);
    const bool is_by_length = has_wrong_argument && start_.operands.back().use == Use::number;
    if (!is_allocator && !(is_by_length && is_write) && fault >= null_region &&
        arch::is_user_range(start_.bytes)) {
        Judgement judgement =
            is_write ? evidence_.of_faulting_write(end, fault) : evidence_.of_read({end, start_.bytes});
        if (judgement.is_sure() && judgement.kind != Cause::Kind::origin)
            start_.judgement = std::move(judgement);
    }
    if (start_.judgement || start_.operands.size() > operands_before) return;

    const auto value_of = [&](int number) { return end->registers.general[number]; };
    const bool is_index_wild =
        use.index &&
        (!use.base || (use.scale > 1 ? !is_wild(value_of(*use.base))
                                     : !is_wild(value_of(*use.base)) || is_wild(value_of(*use.index)))) &&
        !(use.base && is_wild(value_of(*use.base)));
    for (const auto& number :
         is_index_wild ? std::array{use.index, use.base} : std::array{use.base, use.index}) {
        if (!number || (points_into_frame(end.step(), *number) && use.index)) continue;
        const bool is_offset =
            use.index && (number == use.index ? use.scale > 1 || (use.base && !is_wild(value_of(*use.base)))
                                              : use.scale == 1 && !is_wild(value_of(*use.index)));
        if (start_.operands.empty())
            start_.text +=
                is_offset ? fmt::format(", with an index of {}", static_cast<std::int64_t>(value_of(*number)))
                          : ", through " + describe_pointer(value_of(*number));
        start_.operands.push_back({arch::Location::of_register(*number), end,
                                   is_allocator ? Use::bookkeeping
                                   : is_offset  ? Use::index
                                                : Use::pointer});
    }
    start_.why_no_operands = "the address is a constant, or the compiler knew that the pointer is null";
}

StartingPoint StartFinder::find() && {
    start_.text = describe_symptom(symptom_);
    const Position end = windows_.only(timeline_.near(symptom_.moment));
    const os::Mapping* code = program_.mapping_at(end->ip());
    const Address sp = end->registers.sp();
    const os::Mapping* stack = program_.mapping_at(sp - sizeof(Address));
    const os::Mapping* above = program_.mapping_at(sp + (1 << 20));
    start_.at = end;
    start_.why_no_operands = "no value leads here";
    if (!symptom_.crash) {
        if (symptom_.location)
            start_.operands.push_back({*symptom_.location, end, Use::number});
        else
            start_.at.reset();
    } else if (symptom_.signal == SIGABRT) {
        start_at_abort(end);
    } else if (code == nullptr || (code->protection & PROT_EXEC) == 0) {
        start_.at.reset();
        start_at_jump(end);
    } else if (symptom_.signal == SIGFPE && end->operation.operand) {
        const std::uint64_t divisor = end->value_of(*end->operation.operand).value_or(0);
        start_.text = function_at(program_, end->ip()) +
                      (divisor == 0 ? " divided by zero" : " made a division whose result does not fit");
        start_.operands.push_back({*end->operation.operand, end, Use::number});
    } else if (symptom_.signal == SIGILL || symptom_.signal == SIGFPE) {
        start_at_branch(end, Use::number);
    } else if ((stack == nullptr || stack->protection == PROT_NONE ||
                (symptom_.crash->address &&
                 stack->range.begin - *symptom_.crash->address <= os::page_size() &&
                 sp - stack->range.begin < os::page_size())) &&
               above != nullptr) {
        start_.text = "the stack is full";
        start_.why_no_operands = "its calls, or its locals, take more stack than the thread has";
    } else {
        start_at_access(end);
    }
    return std::move(start_);
}

}  // namespace trapline::why
