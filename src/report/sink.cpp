#include <array>

#include "trapline/report.hpp"

namespace trapline {

Format format_of(std::string_view path) noexcept {
    constexpr std::array<std::pair<std::string_view, Format>, 6> endings{{
        {".trace.json", Format::trace},
        {".jsonl", Format::json},
        {".json", Format::json},
        {".folded", Format::folded},
        {".html", Format::html},
        {".pb.gz", Format::pprof},
    }};
    if (path.ends_with(".zst")) path.remove_suffix(4);
    for (const auto& [ending, format] : endings)
        if (path.ends_with(ending)) return format;
    return Format::text;
}

}  // namespace trapline
