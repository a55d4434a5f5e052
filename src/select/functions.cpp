#include "select/functions.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/frame_pool.hpp"
#include "base/text.hpp"
#include "select/own_code.hpp"
#include "select/values.hpp"

namespace trapline::select {
namespace {

/// Adds up groups under keys. Each total keeps the frame and the stack that it began with.
class Totals {
public:
    void add(const std::string& key, const Site& group, const Frame& frame, const Stack& stack,
             bool freed = false) {
        const auto [place, is_new] =
            places_.try_emplace({group.watch, freed ? "freed\n" + key : key}, sites_.size());
        if (is_new) {
            sites_.push_back({.watch = group.watch, .frame = frame, .stack = stack, .freed = freed});
            nets_.emplace_back();
        }
        Site& site = sites_[place->second];
        site.count += group.count;
        site.unchanged += group.unchanged;
        nets_[place->second].add(group.net);
    }

    std::vector<Site> take() && {
        for (std::size_t i = 0; i < sites_.size(); ++i) sites_[i].net = nets_[i].total();
        std::ranges::stable_sort(sites_, std::greater<>(), &Site::count);
        return std::move(sites_);
    }

private:
    std::map<std::pair<std::string, std::string>, std::size_t> places_;
    std::vector<Site> sites_;
    std::vector<Sum> nets_;
};

/// A path stands for calls from any line of each function but the innermost.
Frame function_alone(const Frame& frame) {
    if (frame.function.empty()) return frame;
    return {.function = frame.function,
            .file = frame.file,
            .module = frame.module,
            .kernel = frame.kernel,
            .language = frame.language};
}

bool has_own_code(const Site& group) {
    return std::ranges::any_of(FrameView(group.stack), is_own_code);
}

Stack path_of(const Stack& stack, bool only_own, FramePool& pool) {
    const FrameView frames(stack);
    std::vector<FrameNumber> path;
    for (std::size_t i = 0; i < frames.size(); ++i) {
        const Frame& frame = frames[i];
        if (only_own && (!is_own_code(frame) || is_generated_main(stack, i))) continue;
        if (!path.empty() && function_key(pool[path.back()]) == function_key(frame)) continue;
        Frame step = function_alone(frame);
        if (path.empty() && only_own) {
            step.line = frame.line;
            step.source = frame.source;
        }
        path.push_back(pool.number_of(step));
    }
    const auto named = std::ranges::find_if_not(frames, &std::string::empty, &Frame::function);
    if (path.empty() && !stack.empty())
        path.push_back(pool.number_of(function_alone(named != frames.end() ? *named : frames[0])));
    return pool.stack(path);
}

}  // namespace

std::string function_key(const Frame& frame) {
    const std::string_view module = base_name(frame.module);
    if (!frame.function.empty())
        return fmt::format("{}\n{}\n", frame.function, frame.file.empty() ? module : frame.file);
    return fmt::format("\n{}+{:x}\n", module, frame.offset != 0 ? frame.offset : frame.address.value_or(0));
}

std::string functions_key(const Stack& stack) {
    const FrameView frames(stack);
    const auto own = std::ranges::find_if(frames, is_own_code);
    std::string key = fmt::format("{}\n", own != frames.end() ? own->line : 0);
    for (const Frame& frame : frames) key += function_key(frame);
    return key;
}

std::vector<Site> sites_by_function(std::span<const Site> groups) {
    Totals totals;
    for (const Site& group : groups) {
        const FrameView frames(group.stack);
        std::set<std::string> counted;
        for (std::size_t i = 0; i < std::max<std::size_t>(group.stack.size(), 1); ++i) {
            const auto [key, is_first] = counted.insert(function_key(frames[i]));
            if (is_first) totals.add(*key, group, function_alone(frames[i]), group.stack);
        }
    }
    return std::move(totals).take();
}

std::vector<Site> call_paths(std::span<const Site> groups) {
    const bool only_own = std::ranges::any_of(groups, has_own_code);
    Totals totals;
    FramePool pool;
    for (const Site& group : groups) {
        const Stack path = path_of(group.stack, only_own, pool);
        totals.add(functions_key(path), group, FrameView(path)[0], path, group.freed);
    }
    return std::move(totals).take();
}

}  // namespace trapline::select
