// The sink of each format.
#pragma once

#include <memory>

#include "trapline/report.hpp"

namespace trapline::report {

std::unique_ptr<Sink> open_text_sink(Output output, const SinkOptions& options);
std::unique_ptr<Sink> open_json_sink(Output output, const SinkOptions& options);
std::unique_ptr<Sink> open_folded_sink(Output output);
std::unique_ptr<Sink> open_html_sink(Output output);
std::unique_ptr<Sink> open_pprof_sink(Output output);
std::unique_ptr<Sink> open_trace_sink(Output output);

}  // namespace trapline::report
