#include "hunt/findings.hpp"

#include <fmt/format.h>

#include "expr/address_names.hpp"
#include "hunt/atomicity.hpp"
#include "hunt/exemptions.hpp"
#include "report/findings.hpp"
#include "report/wording.hpp"
#include "resolve/hit_fields.hpp"
#include "stacks/saved_memory.hpp"
#include "stacks/stack_service.hpp"

namespace trapline::hunt {
namespace {

using Kind = Finding::Kind;

enum class Judgement { reported, excused, of_the_runtime };

std::string advice_for(Kind kind) {
    switch (kind) {
    case Kind::race:
        return "Hold one lock at both places, or make the variable atomic.";
    case Kind::false_sharing:
        return fmt::format("Give each thread's data a cache line of its own, as with alignas({}).",
                           line_at(0).size());
    case Kind::true_sharing:
        return "Padding will not help: let each thread work on a copy of its own, and combine them less "
               "often.";
    case Kind::dead_store:
        return "What the first place stored was overwritten unread: store it only when it will be needed.";
    case Kind::silent_store:
        return "The second place stores what is there already: skip the work when nothing has changed.";
    case Kind::redundant_load:
        break;
    }
    return "The second place reads what the first has read: keep the value, or the result that it leads to.";
}

/// The lines of source that made an access, with those that they are inlined into.
std::string source_of_access(const Stack& stack) {
    std::string text;
    for (const Frame& frame : stack) {
        text += frame.source + '\n';
        if (!frame.inlined && frame.address && !report::is_in_the_system(frame)) break;
    }
    return text;
}

void learn_locals(expr::AddressNames& names, const SampledAccess& sampled) {
    // Only the variables of the innermost frames are likely to say what an access meant.
    constexpr std::size_t frames_searched = 3;
    const stacks::SavedBytes kept{sampled.stack_address, sampled.stack};
    stacks::SavedMemory memory({&kept, 1});
    for (std::size_t frame = 0; frame < std::min(sampled.unwound.frames.size(), frames_searched); ++frame)
        if (!is_in_runtime(sampled.program->space, sampled.unwound.frames[frame].pc))
            names.add_frame(sampled.unwound, frame, memory);
}

void learn_names(expr::AddressNames& names, const Example& example) {
    if (example.first.program->space.module_at(example.first.range.begin)) return;
    learn_locals(names, example.first);
    if (example.second.program == example.first.program) learn_locals(names, example.second);
    for (const auto& [address, target] : example.pointers) names.add_global_pointer(address, target);
}

/// One piece of evidence, as a finding.
class Case {
public:
    Case(const Evidence& evidence, const Example& example, stacks::StackService& stacks)
        : example_(example),
          finding_{.kind = evidence.kind,
                   .count = evidence.count,
                   .share = evidence.share,
                   .first = hit_of(example.first, example.thread_names[0], stacks),
                   .second = hit_of(example.second, example.thread_names[1], stacks),
                   .advice = advice_for(evidence.kind)},
          names_(example.first.program->space,
                 source_of_access(finding_.first.stack) + source_of_access(finding_.second.stack)) {
        if (report::is_one_access(finding_))
            finding_.advice = "This stores what is there already: skip the work when nothing has changed.";
        learn_names(names_, example);
        // Unless they are different bytes, what matters is what both have touched.
        const Range common = example.first.range & example.second.range;
        place_ = name(finding_.first, example.first, common.empty() ? example.first.range : common);
        name(finding_.second, example.second, common.empty() ? example.second.range : common);
    }

    Finding& finding() noexcept { return finding_; }

    /// `is_atomic_elsewhere` if an atomic instruction has been seen on that memory.
    Judgement judge_race(bool is_atomic_elsewhere) {
        using enum Atomicity;
        const SampledAccess& first = example_.first;
        const SampledAccess& second = example_.second;
        if (is_inside_runtime(first, finding_.first.stack) ||
            is_inside_runtime(second, finding_.second.stack))
            return second.atomic || is_atomic_elsewhere ? Judgement::excused : Judgement::of_the_runtime;
        const Atomicity of_first = atomicity_of(first, finding_.first.stack, place_);
        const Atomicity of_second = atomicity_of(second, finding_.second.stack, place_);
        if (of_first == plain && of_second == plain && !is_atomic_elsewhere) return Judgement::reported;
        if (of_first != plain && of_second != plain) {
            if (of_first == atomic || of_second == atomic || is_atomic_elsewhere) return Judgement::excused;
            return doubt("This is no race if both are atomic.");
        }
        const bool plain_side_writes =
            (of_first == plain && writes(first.access)) || (of_second == plain && writes(second.access));
        if (of_first == atomic || of_second == atomic || is_atomic_elsewhere) {
            // Code from before C11 reads, and unlocks, with plain or volatile accesses.
            if (!plain_side_writes && (second.atomic || is_atomic_elsewhere)) return Judgement::excused;
            const bool is_ordinary = place_.type && !contains_any(expr::type_name(place_), {"volatile"});
            return plain_side_writes && is_ordinary ? Judgement::reported
                                                    : doubt("Only some of the accesses are atomic.");
        }
        // The plain name of an `_Atomic` variable is an atomic load.
        return plain_side_writes || place_.type ? Judgement::reported
                                                : doubt("This is no race if both are atomic.");
    }

    /// What is stored for another thread or process, or loaded from one, is not wasted.
    Judgement judge_waste() const {
        return example_.in_shared_mapping || is_atomic() ? Judgement::excused : Judgement::reported;
    }

    /// When a whole object passes from thread to thread, two of its members now and then look falsely shared.
    /// So do two members of one lock, if a thread loses its processor between them.
    Judgement judge_sharing(const std::set<Use>& uses, stacks::StackService& stacks) {
        constexpr std::uint64_t least_if_suspect = 5;
        add_line(uses, stacks);
        const bool has_true_sharing = std::ranges::any_of(finding_.line, [](const Finding::Member& member) {
            return !member.writers.empty() && member.writers.size() + member.readers.size() > 1;
        });
        const bool is_within_locks = is_inside_runtime(example_.first, finding_.first.stack) &&
                                     is_inside_runtime(example_.second, finding_.second.stack);
        const bool is_doubtful = finding_.kind == Kind::false_sharing &&
                                 (has_true_sharing || is_within_locks) && finding_.count < least_if_suspect;
        return is_doubtful ? Judgement::excused : Judgement::reported;
    }

private:
    Judgement doubt(std::string_view reason) {
        finding_.doubtful = true;
        finding_.advice = fmt::format("{} {}", reason, finding_.advice);
        if (!has_text(finding_.first) || !has_text(finding_.second))
            finding_.advice += " With -g and the source files in place, a hunt can tell.";
        return Judgement::reported;
    }

    /// A subscript can lead from any pointer to any address, but an array lies in one mapping and one block.
    std::optional<expr::Place> place_at(Range range) {
        const auto whole = example_.mapping.empty() ? std::nullopt : names_.object_at(range);
        if (whole && (!example_.mapping.contains(whole->range.begin) ||
                      example_.other_blocks.contains(whole->range.begin)))
            return {};
        return names_.at(range);
    }

    void add_line(std::set<Use> uses, stacks::StackService& stacks) {
        uses.insert(use_of(example_.first, example_.thread_names[0]));
        uses.insert(use_of(example_.second, example_.thread_names[1]));
        const Range line = line_at(example_.first.range.begin);
        for (Address address = line.begin; address < line.end;) {
            const auto use =
                std::ranges::find_if(uses, [&](const Use& each) { return each.range.contains(address); });
            const auto named = place_at({address, address + 1});
            const bool is_member = named && (!named->type || named->type->members.empty());
            const expr::Place place =
                is_member ? *named : unnamed({address, use != uses.end() ? use->range.end : address + 1});
            const Range range = place.range & Range{address, line.end};
            Finding::Member member = member_at(place.path, range, uses, stacks);
            // The elements of an array would drown the rest.
            const bool says_something = is_member && !place.path.ends_with(']') && place.range.size() > 1;
            if (says_something || !member.readers.empty() || !member.writers.empty())
                finding_.line.push_back(std::move(member));
            address = std::max(range.end, address + 1);
        }
    }

    static Hit hit_of(const SampledAccess& sampled, const std::string& thread_name,
                      stacks::StackService& stacks) {
        Hit hit{.access = sampled.access};
        Stack stack = stacks.name(sampled.program->space, sampled.unwound.frames);
        if (!sampled.callee.empty()) {
            std::vector frames{Frame{.function = std::string(sampled.callee)}};
            frames.insert(frames.end(), stack.begin(), stack.end());
            stack = Stack(std::move(frames));
        }
        resolve::set_maker(hit, {.time_ns = sampled.time_ns,
                                 .pid = sampled.pid(),
                                 .tid = sampled.tid,
                                 .comm = thread_name,
                                 .ip = sampled.ip(),
                                 .instruction = sampled.text.get(),
                                 .stack = stack,
                                 .stack_truncated = sampled.unwound.truncated});
        return hit;
    }

    static expr::Place unnamed(Range range) { return {range, fmt::format("{:#x}", range.begin)}; }

    static bool has_text(const Hit& hit) { return !hit.stack.empty() && !hit.stack.front().source.empty(); }

    static Finding::Member member_at(const std::string& path, Range range, const std::set<Use>& uses,
                                     stacks::StackService& stacks) {
        std::map<Tid, const Use*> by_thread;
        for (const Use& use : uses)
            if (use.range.overlaps(range) && (use.writes || !by_thread.contains(use.tid)))
                by_thread[use.tid] = &use;
        Finding::Member member{path, range.begin, range.size()};
        for (const auto& [tid, use] : by_thread) {
            (use->writes ? member.writers : member.readers).push_back(tid);
            member.users.push_back({tid, use->thread_name, stacks.name(use->program->space, use->frames)});
        }
        return member;
    }

    expr::Place name(Hit& hit, const SampledAccess& sampled, Range range) {
        expr::Place place = place_at(range).value_or(unnamed(range));
        std::span<const std::byte> value;
        if (!sampled.value.empty() && sampled.range.contains(place.range))
            value =
                std::span(sampled.value).subspan(place.range.begin - sampled.range.begin, place.range.size());
        resolve::set_values(hit, place, {}, value);
        hit.watch = place.path;
        hit.address += sampled.offset;
        return place;
    }

    bool is_atomic() const {
        return atomicity_of(example_.first, finding_.first.stack, place_) == Atomicity::atomic ||
               atomicity_of(example_.second, finding_.second.stack, place_) == Atomicity::atomic;
    }

    const Example& example_;
    Finding finding_;
    expr::AddressNames names_;
    expr::Place place_;
};

}  // namespace

Verdicts judge(Tally& tally, const Selection& selection) {
    const std::vector<const Evidence*> all = tally.evidence();
    const auto is_atomic_elsewhere = [&](const SampledAccess& sampled) {
        return std::ranges::any_of(all, [&](const Evidence* other) {
            const SampledAccess& second = other->example->second;
            return second.atomic && second.pid() == sampled.pid() && second.range.overlaps(sampled.range);
        });
    };
    stacks::StackService stacks;
    report::Findings findings(selection);
    Verdicts verdicts;
    for (const Evidence* evidence : all) {
        const Example& example = *evidence->example;
        if (evidence->count <= 2 * evidence->refuted) continue;
        Case examined(*evidence, example, stacks);
        Judgement judgement = Judgement::reported;
        if (evidence->kind == Kind::race)
            judgement = examined.judge_race(is_atomic_elsewhere(example.first));
        else if (report::is_waste(evidence->kind))
            judgement = examined.judge_waste();
        else
            judgement = examined.judge_sharing(tally.uses_near(example.first), stacks);
        if (judgement == Judgement::reported) findings.add(std::move(examined.finding()));
        if (judgement == Judgement::of_the_runtime) ++verdicts.left_out;
    }
    verdicts.findings = findings.ranked();
    return verdicts;
}

}  // namespace trapline::hunt
