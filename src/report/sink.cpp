#include <array>

#include "report/sinks.hpp"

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

std::unique_ptr<Sink> open_sink(Output output, Format format, const SinkOptions& options) {
    switch (format) {
    case Format::json:
        return report::open_json_sink(std::move(output), options);
    case Format::folded:
        return report::open_folded_sink(std::move(output));
    case Format::html:
        return report::open_html_sink(std::move(output));
    case Format::pprof:
        return report::open_pprof_sink(std::move(output));
    case Format::trace:
        return report::open_trace_sink(std::move(output));
    case Format::text:
        break;
    }
    return report::open_text_sink(std::move(output), options);
}

}  // namespace trapline
