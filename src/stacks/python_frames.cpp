#include "stacks/python_frames.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "debuginfo/modules/module.hpp"
#include "stacks/python_objects.hpp"

namespace trapline::stacks {

/// Offsets in the structs of one minor version, on 64-bit Linux. A stripped interpreter does not describe
/// them, and its patch releases keep them. A build with other offsets, such as a free-threaded one, fails the
/// check of each code object's type.
struct PythonFrames::Layout {
    int minor_version;
    Address first_interpreter;  ///< In `_PyRuntimeState`.
    Address next_interpreter;   ///< In `PyInterpreterState`, as the next is.
    Address first_thread;
    Address current;  ///< In `PyThreadState`: `cframe`, or from 3.13 `current_frame`.
    Address code;     ///< In `_PyInterpreterFrame`, as the next is.
    Address previous;
    Address first_line;  ///< In `PyCodeObject`, as the next is.
    Address bytecode;
    PythonStringLayout strings;
};

namespace {

using Runtime = PythonFrames::Runtime;

constexpr std::array<PythonFrames::Layout, 3> python_layouts{
    {{11, 40, 0, 16, 56, 32, 48, 72, 184, {48, 72}},
     {12, 40, 0, 72, 56, 0, 8, 68, 192, {40, 56}},
     {13, 632, 7264, 7344, 72, 0, 8, 68, 200, {40, 56}}}};

/// Lists that other threads change, or that have been overwritten, could lead round in a circle.
constexpr int most_python_links = 100'000;

std::optional<Runtime> find_runtime(debuginfo::AddressSpace& space) {
    for (const debuginfo::LoadedModule& loaded : space.modules()) {
        if (!is_python_file(loaded.module->path())) continue;
        const auto symbols = loaded.module->own_symbols();
        const auto address_of = [&](std::string_view name) -> Address {
            const auto found = std::ranges::find(symbols, name, &debuginfo::Symbol::name);
            return found != symbols.end() ? found->address + loaded.bias : 0;
        };
        std::array<std::byte, 4> version{};  // Release level, patch, minor, major.
        if (space.read_some(address_of("Py_Version"), version) != version.size() ||
            version[3] != std::byte{3})
            continue;
        const auto* layout = std::ranges::find(python_layouts, static_cast<int>(version[2]),
                                               &PythonFrames::Layout::minor_version);
        if (layout != python_layouts.end())
            return Runtime{layout, address_of("_PyRuntime"), address_of("PyCode_Type")};
    }
    return {};
}

/// The frames of one evaluation, by their addresses.
struct FrameGroup {
    Address variable = 0;
    std::vector<Address> frames;
};

/// One look at an interpreter's memory. What cannot be read counts as a null pointer.
class InterpreterReader {
public:
    InterpreterReader(const Runtime& runtime, Memory& memory)
        : runtime_(runtime), layout_(*runtime.layout), memory_(memory) {}

    /// A thread is known by its stack: ids differ between pid namespaces, and are stale after a fork.
    std::vector<FrameGroup> groups_on(const std::function<bool(Address)>& is_on_stack) {
        constexpr Address next_thread = 8;
        for (Address interpreter = link(runtime_.state + layout_.first_interpreter); interpreter != 0;
             interpreter = link(interpreter + layout_.next_interpreter)) {
            for (Address thread = link(interpreter + layout_.first_thread); thread != 0;
                 thread = link(thread + next_thread)) {
                if (auto groups = groups_of(thread, is_on_stack); !groups.empty()) return groups;
            }
        }
        return {};
    }

    /// Nothing if it is no frame.
    std::optional<Frame> frame_at(Address frame) {
        constexpr Address type = 8;
        constexpr Address instruction = 56;
        constexpr Address file_name = 112;
        constexpr Address qualified_name = 128;
        constexpr Address line_table = 136;
        const Address code = word(frame + layout_.code);
        if (word(code + type) != runtime_.code_type) return {};
        const auto function = read_python_string(memory_, word(code + qualified_name), layout_.strings);
        const auto file = read_python_string(memory_, word(code + file_name), layout_.strings);
        const auto lines = read_python_bytes(memory_, word(code + line_table));
        const auto first_line = memory_.try_read<int>(code + layout_.first_line);
        if (!function || !file || !lines || !first_line) return {};
        const Address at = word(frame + instruction);
        const Address bytecode = code + layout_.bytecode;
        const int line = at < bytecode ? *first_line : python_line(*lines, *first_line, (at - bytecode) / 2);
        return Frame{.function = *function, .file = *file, .line = line, .language = "python"};
    }

private:
    Address word(Address address) { return memory_.try_read<Address>(address).value_or(0); }
    Address link(Address address) { return ++links_ <= most_python_links ? word(address) : 0; }

    std::vector<FrameGroup> groups_of(Address thread, const std::function<bool(Address)>& is_on_stack) {
        const Address current = word(thread + layout_.current);
        if (layout_.minor_version == 11) return groups_by_cframes(current, is_on_stack);
        return groups_by_entry_frames(layout_.minor_version == 12 ? word(current) : current, is_on_stack);
    }

    /// In 3.11 each evaluation has a `_PyCFrame` among its locals, and marks the frame that it began with.
    std::vector<FrameGroup> groups_by_cframes(Address cframe,
                                              const std::function<bool(Address)>& is_on_stack) {
        constexpr Address current_frame = 8;
        constexpr Address previous_cframe = 16;
        constexpr Address is_entry = 68;
        std::vector<FrameGroup> groups;
        for (; is_on_stack(cframe); cframe = link(cframe + previous_cframe)) {
            FrameGroup& group = groups.emplace_back(FrameGroup{cframe, {}});
            for (Address frame = word(cframe + current_frame); frame != 0;
                 frame = link(frame + layout_.previous)) {
                group.frames.push_back(frame);
                if (memory_.try_read<std::uint8_t>(frame + is_entry) != 0) break;
            }
        }
        return groups;
    }

    /// From 3.12 each evaluation puts one frame of its own, a local, before those that it runs.
    std::vector<FrameGroup> groups_by_entry_frames(Address frame,
                                                   const std::function<bool(Address)>& is_on_stack) {
        constexpr Address owner = 70;
        constexpr std::uint8_t owned_by_c_stack = 3;
        std::vector<FrameGroup> groups;
        std::vector<Address> frames;
        for (; frame != 0; frame = link(frame + layout_.previous)) {
            if (memory_.try_read<std::uint8_t>(frame + owner) != owned_by_c_stack)
                frames.push_back(frame);
            else if (is_on_stack(frame))
                groups.push_back({frame, std::exchange(frames, {})});
            else
                break;
        }
        return groups;
    }

    const Runtime& runtime_;
    const PythonFrames::Layout& layout_;
    CachedMemory memory_;
    int links_ = 0;
};

}  // namespace

bool is_python_file(std::string_view path) noexcept {
    const std::string_view name = base_name(path);
    return name.starts_with("python3") || name.starts_with("libpython3") || name == "python";
}

std::vector<Evaluation> PythonFrames::read(debuginfo::AddressSpace& space, Memory& memory,
                                           const std::function<bool(Address)>& is_on_stack) {
    const std::optional<Runtime>& runtime = runtime_in(space);
    if (!runtime) return {};
    InterpreterReader reader(*runtime, memory);
    std::vector<Evaluation> evaluations;
    for (const FrameGroup& group : reader.groups_on(is_on_stack)) {
        std::vector<Frame> frames;
        for (const Address address : group.frames) {
            auto frame = reader.frame_at(address);
            if (!frame) return {};
            // 3.13 calls `__init__` from a frame that has no source.
            if (frame->file != "__init__" || frame->line != 0) frames.push_back(std::move(*frame));
        }
        evaluations.push_back({group.variable, intern(std::move(frames))});
    }
    return evaluations;
}

const std::optional<Runtime>& PythonFrames::runtime_in(debuginfo::AddressSpace& space) {
    constexpr std::size_t most_layouts = 4096;
    if (const auto known = runtimes_.find(space.layout()); known != runtimes_.end()) return known->second;
    if (runtimes_.size() == most_layouts) runtimes_.clear();
    return runtimes_[space.layout()] = find_runtime(space);
}

/// Equal frames get one `Stack`, so that whoever caches by identity finds them again.
Stack PythonFrames::intern(std::vector<Frame> frames) {
    constexpr std::size_t most_stacks = 4096;
    std::string key;
    for (const Frame& frame : frames)
        key += fmt::format("{}{}{}{}{}{}", frame.function, '\0', frame.file, '\0', frame.line, '\0');
    if (stacks_.size() == most_stacks) stacks_.clear();
    const auto [known, is_new] = stacks_.try_emplace(std::move(key));
    if (is_new) known->second = Stack(std::move(frames));
    return known->second;
}

}  // namespace trapline::stacks
