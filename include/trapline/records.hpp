// What a run of watches, a hunt or `why` reports. docs/records.md gives the JSON form of each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "trapline/stack.hpp"
#include "trapline/types.hpp"
#include "trapline/value.hpp"

namespace trapline {

/// How the summary groups hits.
enum class GroupBy { site, caller, stack, thread, function };

/// "site", "caller", "stack", "thread" or "function".
std::string_view to_string(GroupBy by) noexcept;

/// One watch, as it stands when the run starts.
struct WatchInfo {
    enum class Cover {
        registers,  ///< By debug registers.
        pages,      ///< By page protection.
        sampled,    ///< By debug registers that cover one part of it after another.
        pending,    ///< Not in place yet.
    };

    std::string watch;  ///< The SPEC as typed.
    Access access = Access::write;
    Cover cover = Cover::registers;
    std::optional<Address> address;
    std::uint64_t size = 0;  ///< 0 if not known yet.
    std::string type;        ///< As the source spells it; empty if unknown.
};

/// "registers", "pages", "sampled" or "pending".
std::string_view to_string(WatchInfo::Cover cover) noexcept;

/// The first record: the watches are in place or pending.
struct Start {
    std::string engine;  ///< The one in use: "bpf", "perf" or "ptrace".
    std::vector<WatchInfo> watches;
    bool sees_kernel = false;          ///< Are accesses by system calls reported?
    std::vector<std::string> command;  ///< Empty after attaching.
    std::vector<Pid> pids;             ///< The command, or the processes attached to.
    std::string host;
    std::uint64_t time_ns = 0;       ///< On CLOCK_MONOTONIC, like every other `time_ns`.
    std::uint64_t wall_time_ns = 0;  ///< The same moment, since 1970.
    std::string hunt;                ///< "races", "sharing" or "waste"; empty for a run of watches.
    bool why = false;                ///< The run is an `Explainer`'s.
};

/// Memory that an allocator has handed out, and that holds watched bytes. See `WatchOptions::heap`.
struct HeapBlock {
    std::uint64_t number = 0;  ///< From 1. Blocks that follow each other at one address differ in this.
    Address address = 0;
    std::optional<std::uint64_t> size;  ///< It may be unknown for a block from before the attach.
    Stack allocated_at;                 ///< Empty for a block from before the attach.
    Stack freed_at;                     ///< Empty while it is in use.
};

/// A call of the allocator that has begun or ended the life of a `HeapBlock`.
struct BlockChange {
    enum class Event {
        allocated,
        freed,
        moved,  ///< `realloc` has copied it elsewhere, and freed it.
    };

    Event event = Event::allocated;
    HeapBlock block;
    std::optional<Address> moved_to;
    Tid tid;
    std::string comm;

    /// Where the allocator was called.
    const Stack& stack() const noexcept {
        return event == Event::allocated ? block.allocated_at : block.freed_at;
    }
};

/// "allocated", "freed" or "moved".
std::string_view to_string(BlockChange::Event event) noexcept;

/// One execution of one instruction that touched one watch.
struct Hit {
    std::string watch;            ///< The SPEC as typed.
    std::size_t watch_index = 0;  ///< Its place in `Start::watches`.
    std::string path;             ///< The full name of what was touched.
    Address address = 0;
    std::uint64_t size = 0;
    Access access = Access::write;
    Value old_value;           ///< Exact where the instruction reveals it; else the last value seen.
    Value new_value;           ///< What the instruction left; for a read, what it read.
    bool approximate = false;  ///< `new_value` may not be what this instruction left.
    std::uint64_t time_ns = 0;
    Pid pid;
    Tid tid;
    std::string comm;
    int cpu = -1;                  ///< -1 if unknown.
    bool kernel = false;           ///< The kernel made the access.
    std::optional<Address> ip;     ///< The instruction that made the access.
    std::string instruction;       ///< Its text; empty if unknown.
    Stack stack;                   ///< Empty if unknown.
    bool stack_truncated = false;  ///< The outermost frame was not reached.
    Stack origin;                  ///< Where the watch was made, for those made by `WatchOptions::at`.
    /// Each of `WatchOptions::show`, as typed, with its value.
    std::vector<std::pair<std::string, Value>> show;
    /// As the processor held them at the trap, by their lower-case names; empty unless asked for.
    std::vector<std::pair<std::string, std::uint64_t>> registers;
    std::optional<HeapBlock> block;  ///< With `WatchOptions::heap`: the one that was touched.
    bool freed = false;              ///< That block had been freed. Never set for the allocator's own access.
    /// The values as the source would write them, such as `{3, 4, 5}` or `Some(5)`. Each is empty where
    /// `to_string` of the value says as much, and means nothing if the value is unknown.
    std::string old_text;
    std::string new_text;
    std::vector<std::string> show_texts;  ///< The same for each of `show`; or empty.
    /// With `Selection::last`: its place among all the hits of its run, from 1. Otherwise 0.
    std::uint64_t number = 0;
    /// With `WatchOptions::fold_repeats`: the earlier hits with its thread and stack that were not delivered.
    std::uint64_t repeats = 0;
};

/// A watch has moved: a pointer in its SPEC changed, or its local or library came or went. Or, with
/// `block_change`, the watch stays where it is and the block under it has changed.
struct Moved {
    std::string watch;
    std::optional<Address> address;  ///< Nothing if it is nowhere now.
    std::uint64_t time_ns = 0;
    Pid pid;
    std::optional<BlockChange> block_change;  ///< Only with `WatchOptions::heap`.
};

/// The value changed with no hit, as by a write through another mapping.
struct Unseen {
    std::string watch;
    std::string path;
    Value old_value;
    Value new_value;
    std::uint64_t time_ns = 0;
    Pid pid;
    std::string old_text;  ///< As in `Hit`.
    std::string new_text;
};

/// Traps that happened, and were dropped because a buffer was full.
struct Lost {
    std::uint64_t count = 0;
    std::uint64_t time_ns = 0;
};

/// A watched process is dying of a signal.
struct Crash {
    std::string signal;              ///< Such as "SIGSEGV".
    std::optional<Address> address;  ///< The address that faulted.
    std::uint64_t time_ns = 0;
    Pid pid;
    Tid tid;
    std::string comm;
    Stack stack;
    std::string instruction;  ///< The text of the one that the thread stands at; empty if unreadable.
    std::vector<std::pair<std::string, std::uint64_t>> registers;  ///< By their lower-case names.
};

/// What a hunt has found between two places in the code.
struct Finding {
    enum class Kind { race, false_sharing, true_sharing, dead_store, silent_store, redundant_load };

    /// A thread, and the innermost frames of one of its accesses to a `Member`: a write, if it was seen to
    /// write.
    struct User {
        Tid tid;
        std::string comm;
        Stack stack;
    };

    /// One part of a cache line, and the threads that were seen to use it.
    struct Member {
        std::string path;
        Address address = 0;
        std::uint64_t size = 0;
        std::vector<Tid> readers;  ///< Those that were seen only to read it.
        std::vector<Tid> writers;
        std::vector<User> users;  ///< One for each of those. Older recordings have none.
    };

    Kind kind = Kind::race;
    std::uint64_t count = 0;  ///< The samples that showed it.
    double share = 0;         ///< From 0 to 1, of the sampled stores, loads or accesses.
    Hit first;                ///< The access that was sampled, in one of those samples.
    Hit second;               ///< The later access to the same bytes or cache line.
    std::string advice;
    std::vector<Member> line;  ///< For sharing, in address order.
    bool doubtful = false;     ///< It may be harmless, as a race is whose accesses could be atomic.
    /// More lines that met on the same memory, and so are likely to have the same cause.
    std::vector<Frame> other_places;

    /// Could it be chance? One meeting proves a race, and nothing else.
    bool weak() const noexcept { return kind != Kind::race && count == 1; }
};

/// "race", "false-sharing", "true-sharing", "dead-store", "silent-store" or "redundant-load".
std::string_view to_string(Finding::Kind kind) noexcept;

/// One step on the way from a symptom back to its culprit. docs/why.md gives the evidence for each kind.
struct Cause {
    enum class Kind {
        copy,
        origin,  ///< It made the value, and broke no rule that trapline can see.
        overflow,
        stray_write,
        write_after_free,
        use_after_free,  ///< The step is the earlier free.
        double_free,     ///< Likewise.
        input,           ///< A system call wrote the value.
    };

    Kind kind = Kind::copy;
    bool blamed = false;
    Hit hit;             ///< Usually a write. Its `size` is 0 if the value was made in a register.
    std::string reason;  ///< Why it is of that kind, in a sentence; empty for a copy.
};

/// "copy", "origin", "overflow", "stray-write", "write-after-free", "use-after-free", "double-free" or
/// "input".
std::string_view to_string(Cause::Kind kind) noexcept;

/// What an `Explainer` has found out.
struct Explanation {
    enum class Verdict { found, no_symptom, not_repeatable, gave_up };

    Verdict verdict = Verdict::no_symptom;
    std::uint64_t runs = 0;     ///< The first, and each rerun from the start or from a checkpoint.
    std::string symptom;        ///< What went wrong, and with which value, in a sentence.
    Stack stack;                ///< Where it went wrong.
    std::vector<Cause> causes;  ///< Newest first. One is blamed if the verdict is `found`, else none.
    std::string advice;         ///< For any other verdict: its reason, and what to try.
    /// The arguments of `trapline watch` that show the history of the word that was spoilt; or empty.
    std::vector<std::string> watch_arguments;
};

/// "found", "no-symptom", "not-repeatable" or "gave-up".
std::string_view to_string(Explanation::Verdict verdict) noexcept;

/// Something that the user should know, in a sentence.
struct Notice {
    bool warning = false;
    std::string text;
    std::string code;  ///< A fixed word for its kind. docs/records.md lists them.
};

/// The command that was started has been stopped by job control. A program that stands in for it in a shell
/// should then stop itself with the same signal. Not recorded.
struct Suspended {
    int signal = 0;
};

/// One group of hits in the summary.
struct Site {
    std::string watch;
    /// The frame that names the group: the one that made the access or, by caller, the one that called it.
    Frame frame;
    Stack stack;             ///< The group's most frequent stack.
    std::optional<Tid> tid;  ///< When grouped by thread.
    std::string comm;        ///< When grouped by thread.
    std::uint64_t count = 0;
    std::uint64_t unchanged = 0;  ///< Writes that left the value as it was.
    Value net;                    ///< The sum of new minus old; unknown unless all are known numbers.
    Value last_value;
    /// With `WatchOptions::heap`: the block of all its hits. Number 0 stands for many that were allocated at
    /// one place.
    std::optional<HeapBlock> block;
    bool freed = false;     ///< As `Hit::freed`, for all its hits.
    std::string last_text;  ///< `Hit::new_text` for `last_value`.
};

/// The groups so far, a few times a second, if `WatchOptions::progress` asks for them. Not recorded.
struct Progress {
    std::uint64_t time_ns = 0;
    std::uint64_t hits = 0;
    std::uint64_t lost = 0;
    std::vector<Site> sites;
};

/// How much a hunt has looked at.
struct Coverage {
    std::uint64_t shared = 0;    ///< For races: the instructions that were seen to touch shared memory.
    std::uint64_t tried = 0;     ///< Those among them at which a thread was held.
    std::uint64_t runs = 1;      ///< Of the command.
    std::uint64_t left_out = 0;  ///< Pairs of instructions that raced within a runtime, such as Go's.
};

/// The last record.
struct Summary {
    std::uint64_t hits = 0;  ///< All that passed the filters.
    std::uint64_t lost = 0;
    std::vector<std::string> gaps;  ///< Each reason why an access may have been missed.
    /// With a budget: the share, 0 to 1, of the time and of the bytes that was watched.
    std::optional<double> watched_share;
    std::optional<ExitStatus> exit;  ///< If a command was started and has ended.
    std::uint64_t time_ns = 0;
    GroupBy by = GroupBy::site;
    std::vector<Site> sites;        ///< Most frequent first.
    std::vector<Hit> final_writes;  ///< The last write to each watch that had one.
    /// For watches on a struct or an array: the members touched most, with their counts.
    std::vector<std::pair<std::string, std::uint64_t>> members;
    std::optional<std::uint64_t> samples;  ///< For a hunt: how many accesses it picked.
    std::string weighted_by;               ///< For a hunt: "time" or "instructions".
    /// For each of `gaps`, a fixed word for its kind. docs/records.md lists them.
    std::vector<std::string> gap_codes;
    std::optional<Explanation> explanation;  ///< From an `Explainer`.
    /// By function, a hit counts in the site of every function on its stack. Here it counts once, for its
    /// path through the program's own functions, which is the `stack`. These are the leaves of a call tree.
    /// By site, these are the sites again, with those in a library divided by their own caller.
    std::vector<Site> call_paths;
    std::optional<Coverage> coverage;  ///< For a hunt.

    /// Was every access seen, apart from those through other mappings and, without `Start::sees_kernel`, the
    /// kernel's?
    bool exact() const noexcept { return lost == 0 && gaps.empty() && !samples; }
};

/// A new alternative would break every visitor that names them all, so a new kind of record is an optional
/// member of one of these.
using Record =
    std::variant<Start, Hit, Moved, Unseen, Lost, Crash, Notice, Suspended, Progress, Summary, Finding>;

/// Which hits to keep and how to sum them up, in a live run or a replay.
struct Selection {
    bool changes_only = false;          ///< Drop reads, and writes that are known to change nothing.
    std::string condition;              ///< A C expression over `old`, `new` and more; empty for none.
    std::vector<std::string> from;      ///< Keep only hits with one of these functions on the stack.
    std::vector<std::string> not_from;  ///< Drop hits with one of these functions on the stack.
    std::optional<std::size_t> last;    ///< Keep so many hits of each watch, and report them at the end.
    std::optional<GroupBy> by;          ///< By site if not given; a replay keeps the recording's grouping.
};

}  // namespace trapline
