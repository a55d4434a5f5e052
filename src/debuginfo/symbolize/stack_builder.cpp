#include "debuginfo/symbolize/stack_builder.hpp"

#include <algorithm>

#include "debuginfo/dwarf/language.hpp"
#include "debuginfo/files/perf_map.hpp"
#include "debuginfo/files/source_text.hpp"
#include "debuginfo/symbolize/source_frames.hpp"

namespace trapline::debuginfo {
namespace {

/// The value for `key`, made on first use. A cache that has grown large starts again.
template <typename Map, typename Make>
const typename Map::mapped_type& remembered(Map& cache, const typename Map::key_type& key, Make make) {
    constexpr std::size_t most_entries = 1 << 15;
    if (const auto found = cache.find(key); found != cache.end()) return found->second;
    if (cache.size() >= most_entries) cache.clear();
    return cache.emplace(key, make()).first->second;
}

Frame frame_outside_modules(AddressSpace& space, Address address) {
    Frame frame;
    const os::Mapping* mapping = space.other_code_at(address);
    if (mapping != nullptr && mapping->inode != 0) frame.module = mapping->path;
    if (const NamedRange* named = space.perf_map().find(address)) {
        frame.function = named->name;
        frame.offset = address - named->range.begin;
    }
    return frame;
}

bool is_in_volatile_code(AddressSpace& space, const RawFrame& raw) {
    return raw.pc != 0 && !arch::is_kernel_address(raw.pc) &&
           (space.is_volatile(raw.pc) || space.is_volatile(raw.lookup_pc()));
}

/// memcpy and memmove are one piece of code, so only the call tells which was meant.
void call_by_name(Frame& frame, const std::string& name) {
    const auto alias = std::find(frame.aliases.begin(), frame.aliases.end(), name);
    if (alias != frame.aliases.end() && !name.starts_with('_')) std::swap(*alias, frame.function);
}

}  // namespace

const std::vector<Frame>& StackBuilder::frames_in(Module& module, Address address) {
    return remembered(module_frames_, {&module, address}, [&] {
        auto frames = source_frames(module, address);
        Frame& real = frames.back();
        auto function = names_.at(module, address, real.function);
        if (!real.function.empty() && !function.has_name(real.function))
            function.names.push_back(real.function);
        // A Fortran procedure's symbol is `__MODULE_MOD_NAME`, `NAME_` or `MAIN__`.
        if (const auto unit = !real.function.empty() ? module.unit_at(address) : std::nullopt;
            unit && language_of(*unit) == SourceLanguage::fortran)
            std::iter_swap(function.names.begin(), std::ranges::find(function.names, real.function));
        if (!function.names.empty()) {
            real.function = function.names.front();
            real.aliases.assign(function.names.begin() + 1, function.names.end());
        }
        const Address start = function.names.empty() ? module.file().extent().begin : function.range.begin;
        for (Frame& frame : frames) {
            frame.module = module.path();
            frame.offset = address - start;
        }
        return frames;
    });
}

const CallPath& StackBuilder::path_between(AddressSpace& space, Address return_address, Address pc) {
    static const CallPath none;
    if (space.is_volatile(pc)) return none;
    // The path is the same for all of a function.
    const Address function = remembered(function_starts_, {space.layout(), pc},
                                        [&] { return space.function_at(pc).value_or(Range{pc}).begin; });
    return remembered(paths_, {space.layout(), return_address, function},
                      [&] { return call_path(space, names_, transfers_, return_address, pc); });
}

void StackBuilder::append_frames(AddressSpace& space, const RawFrame& raw, std::vector<Frame>& frames) {
    const Address address = raw.lookup_pc();
    const auto first = frames.size();
    if (arch::is_kernel_address(address)) {
        frames.push_back(remembered(kernel_frames_, address, [&] { return kernel_.frame_at(address); }));
    } else if (const auto loaded = space.module_at(address); loaded && !space.is_volatile(address)) {
        const auto& found = frames_in(*loaded->module, address - loaded->bias);
        frames.insert(frames.end(), found.begin(), found.end());
    } else {
        frames.push_back(frame_outside_modules(space, address));
    }
    for (Frame& frame : std::span(frames).subspan(first)) {
        frame.address = raw.pc;
        if (!frame.function.empty() || !space.is_volatile(address)) frame.offset += raw.pc - address;
    }
}

void StackBuilder::append_tail_calls(AddressSpace& space, const CallPath& path, std::vector<Frame>& frames) {
    for (auto call = path.tail_calls.rbegin(); call != path.tail_calls.rend(); ++call) {
        std::vector<Frame> found;
        append_frames(space, {call->address}, found);
        if (!call->jump_known) {
            found.erase(found.begin(), found.end() - 1);
            found.back().line = 0;
        }
        for (Frame& frame : found) {
            frame.tail_call = true;
            frames.push_back(std::move(frame));
        }
    }
}

FrameNumber StackBuilder::with_source_text(AddressSpace& space, FrameNumber number) {
    const Frame& frame = pool_[number];
    const auto loaded = space.module_at(frame.address.value_or(0));
    if (!loaded || frame.line == 0 || !frame.file.starts_with('/')) return number;
    Frame with_text = frame;
    with_text.source = remembered(source_lines_, {loaded->module, frame.file, frame.line}, [&] {
        return source_text(space.files(), frame.file, frame.line, loaded->module->file());
    });
    return pool_.number_of(with_text);
}

std::vector<Frame> StackBuilder::frames_of(AddressSpace& space, const RawFrame& raw, const RawFrame* caller) {
    if (raw.pc == 0) return {Frame()};
    std::vector<Frame> frames;
    append_frames(space, raw, frames);
    if (caller == nullptr) return frames;
    const CallPath& path = path_between(space, caller->pc, raw.lookup_pc());
    call_by_name(frames.back(), path.called_as);
    append_tail_calls(space, path, frames);
    return frames;
}

/// `caller` is null unless a call has led to the frame. The result lasts until the next call.
std::span<StackBuilder::PooledFrame> StackBuilder::step_at(AddressSpace& space, const RawFrame& raw,
                                                           const RawFrame* caller) {
    const std::array<std::uint64_t, 4> key{space.layout(), raw.pc, caller != nullptr ? caller->pc : 0,
                                           (raw.returns_here ? 1U : 0U) | (caller != nullptr ? 2U : 0U)};
    const std::uint64_t hash = hash_of_words(key);
    if (const auto known = step_index_.find(hash, [&](std::size_t each) { return steps_[each].key == key; }))
        return steps_[*known].frames;

    std::vector<PooledFrame> frames;
    for (const Frame& frame : frames_of(space, raw, caller)) frames.push_back({pool_.number_of(frame)});
    if (is_in_volatile_code(space, raw)) {
        has_volatile_code_ = true;
        return volatile_step_ = std::move(frames);
    }
    steps_.push_back({key, std::move(frames)});
    step_index_.add(hash);
    return steps_.back().frames;
}

StackBuilder::Result StackBuilder::stack_of(AddressSpace& space, std::span<const RawFrame> raw_frames) {
    constexpr std::size_t most_entries = 1 << 16;
    constexpr std::size_t most_with_text = 4;
    constexpr std::size_t most_tried = 32;
    if (std::max(pool_.size(), steps_.size()) > most_entries) {
        pool_ = {};
        step_index_ = {};
        steps_.clear();
    }
    numbers_.clear();
    has_volatile_code_ = false;
    std::size_t with_text = 0;
    for (std::size_t i = 0; i < raw_frames.size(); ++i) {
        const bool was_called = i + 1 < raw_frames.size() && raw_frames[i + 1].returns_here;
        for (PooledFrame& frame : step_at(space, raw_frames[i], was_called ? &raw_frames[i + 1] : nullptr)) {
            if (with_text == most_with_text || numbers_.size() >= most_tried) {
                numbers_.push_back(frame.number);
                continue;
            }
            if (!frame.with_source) frame.with_source = with_source_text(space, frame.number);
            with_text += *frame.with_source != frame.number ? 1 : 0;
            numbers_.push_back(*frame.with_source);
        }
    }
    return {pool_.stack(numbers_), has_volatile_code_};
}

}  // namespace trapline::debuginfo
