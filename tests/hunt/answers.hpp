// What is true of the cases of tests/targets/hunted_*: for the tests, and for the benchmark that scores
// hunts.
#pragma once

#include <string>
#include <vector>

#include "trapline/stack.hpp"

namespace trapline::testing {

struct Case {
    std::string source;
    std::string name;
};

/// A race or false sharing: functions on its two stacks, and the memory as the finding names it.
struct KnownPair {
    Case in;
    std::string one;
    std::string other;
    std::string path;  ///< How it starts, on at least one side.

    bool allows(const Stack& stack) const {
        return std::ranges::any_of(
            stack, [&](const Frame& frame) { return frame.function == one || frame.function == other; });
    }
};

/// The true shares of the stores and of the loads.
struct KnownWaste {
    Case in;
    double dead = 0;
    double silent = 0;
    double redundant = 0;
};

inline Case in_c(const std::string& name) {
    return {"hunted_threads.c", name};
}
inline Case in_cpp(const std::string& name) {
    return {"hunted_classes.cpp", name};
}
inline Case in_loops(const std::string& name) {
    return {"hunted_waste.c", name};
}

inline std::vector<KnownPair> known_races() {
    return {
        {in_c("hot_global"), "add_to_total", "add_to_total", "total"},
        {in_c("hot_heap"), "deposit", "deposit", "account->balance"},
        {in_c("heap_array"), "count_in_bin", "count_in_bin", "bins["},
        {in_c("other_stack"), "increment", "increment", "*"},
        {in_c("among_calls"), "add_to_total", "add_to_total", "total"},
        {in_c("between_waits"), "add_to_total", "add_to_total", "total"},
        {in_c("wrong_lock"), "add_to_total", "add_to_total", "total"},
        {in_c("unlocked_reader"), "add_to_total", "get_total", "total"},
        {in_c("bit_fields"), "flip_left", "flip_right", "flags"},
        {in_c("in_memset"), "set_message", "set_message", "message"},
        {in_c("eight_threads"), "add_to_total", "add_to_total", "total"},
        {in_cpp("member"), "shop::Cache::find_and_count", "shop::Cache::find_and_count",
         "cache._M_ptr->lookups_"},
        {in_cpp("vector_element"), "shop::Cache::restock", "shop::Cache::restock", ""},
        {in_cpp("static_member"), "shop::Order::Order", "shop::Order::Order", "shop::Order::next_id"},
    };
}

/// The same races, in code that runs less often. They measure how sensitive a hunt is, so only the benchmark
/// uses them.
inline std::vector<KnownPair> rare_races() {
    return {
        {in_c("warm_global"), "add_to_total", "add_to_total", "total"},
        {in_c("lukewarm_global"), "add_to_total", "add_to_total", "total"},
        {in_c("cool_global"), "add_to_total", "add_to_total", "total"},
        {in_c("lukewarm_heap"), "deposit", "deposit", "account->balance"},
    };
}

inline std::vector<Case> without_races() {
    return {in_c("mutex"),          in_c("rwlock"),           in_c("spinlock"),
            in_c("relaxed_global"), in_c("relaxed_heap"),     in_c("ring"),
            in_c("semaphores"),     in_c("barrier"),          in_c("allocator"),
            in_c("beside_string"),  in_c("members"),          in_c("one_word"),
            in_cpp("locked_map"),   in_cpp("relaxed_member"), in_cpp("shared_pointer")};
}

inline std::vector<KnownPair> known_false_sharing() {
    return {
        {in_c("members"), "note_sent", "note_received", "traffic.sent"},
        {in_c("far_members"), "note_sent", "note_far", "traffic.far"},
        {in_c("reader_beside_writer"), "note_sent", "get_limit", "traffic.limit"},
        {in_c("one_word"), "note_narrow", "note_narrow", "narrow[1]"},
        {in_c("heap_neighbours"), "count_in_bin", "count_in_bin", "bins[1]"},
        {in_c("beside_hot_lock"), "note_sent", "note_received", "traffic.sent"},
    };
}

inline std::vector<Case> without_false_sharing() {
    return {in_c("own_lines"), in_c("hot_global"), in_c("relaxed_heap"), in_c("ring"),
            in_cpp("relaxed_member")};
}

inline std::vector<KnownWaste> known_waste() {
    return {
        {in_loops("thrifty")},
        {in_loops("dead_half"), 0.5},
        {in_loops("dead_fifth"), 0.2},
        {in_loops("dead_far_apart"), 0.5},
        {in_loops("dead_beside_slow"), 0.5},
        {in_loops("silent_all"), 0, 1},
        {in_loops("silent_quarter"), 0, 0.25},
        {in_loops("reread_half"), 0, 0, 0.5},
        {in_loops("reread_all"), 0, 0, 1},
        {in_loops("read_by_kernel")},
        {in_loops("read_by_other_thread")},
    };
}

}  // namespace trapline::testing
