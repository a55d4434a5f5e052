#include "debuginfo/kernel_symbols.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "debuginfo/module.hpp"

namespace trapline::debuginfo {

void KernelSymbols::add_line(std::string_view line) {
    const auto space = line.find(' ');
    const auto address = parse_unsigned(line.substr(0, space), 16);
    if (!address || space == std::string_view::npos || line.size() < space + 4) return;
    const bool code = std::string_view("tTwW").find(line[space + 1]) != std::string_view::npos;
    if (*address == 0) {
        finished_ |= code;
        return;
    }
    entries_.push_back({*address, static_cast<std::uint32_t>(texts_.size()), code});
    texts_.append(line.substr(space + 3)).push_back('\0');
    if (!line.ends_with(']')) complete_to_ = *address;
}

void KernelSymbols::read_past(Address address) {
    constexpr std::size_t chunk = 1 << 16;
    if (!file_ && !finished_) file_ = os::Descriptor::open(path_, O_RDONLY);
    while (!finished_ && complete_to_ <= address) {
        const auto kept = unfinished_.size();
        unfinished_.resize(kept + chunk);
        const auto count = read(file_.get(), unfinished_.data() + kept, chunk);
        unfinished_.resize(kept + std::max<ssize_t>(count, 0));
        finished_ = count <= 0;
        const auto whole_lines = unfinished_.rfind('\n') + 1;
        for (const auto line : split(std::string_view(unfinished_).substr(0, whole_lines), '\n'))
            add_line(line);
        unfinished_.erase(0, whole_lines);
    }
    const auto by_address = [](const Entry& a, const Entry& b) { return a.address < b.address; };
    if (!std::is_sorted(entries_.begin(), entries_.end(), by_address))
        std::stable_sort(entries_.begin(), entries_.end(), by_address);
}

Frame KernelSymbols::frame_at(Address address) {
    // The list gives no sizes, so a function is taken to reach to the next symbol, within reason.
    constexpr std::uint64_t largest_function = 1 << 16;
    read_past(address);
    Frame frame{.module = "[kernel]", .kernel = true};
    auto at = std::partition_point(entries_.begin(), entries_.end(),
                                   [&](const Entry& entry) { return entry.address <= address; });
    if (at == entries_.begin() || address - at[-1].address >= largest_function) return frame;
    for (const Address start = at[-1].address; at != entries_.begin() && at[-1].address == start; --at) {
        const std::string_view text = texts_.c_str() + at[-1].text;
        const auto name = text.substr(0, text.find('\t'));
        if (!at[-1].code || name == "_etext" || name == "_einittext") continue;
        if (name.size() < text.size()) frame.module = text.substr(name.size() + 1);
        frame.aliases.push_back(demangle(name));
        frame.offset = address - start;
    }
    if (frame.aliases.empty()) return frame;
    // The kernel lists the best name first.
    frame.function = std::move(frame.aliases.back());
    frame.aliases.pop_back();
    return frame;
}

}  // namespace trapline::debuginfo
