// The text of `why`: from the symptom to the culprit, in one screen.
#pragma once

#include "report/wording.hpp"

namespace trapline::report {

/// With `in_full`, no stack is cut short, and each copy has its own.
std::string tell_story(const Start& start, const Explanation& explanation, Painter paint, bool in_full);

/// The name of the memory, and what became of its value.
std::string describe_cause(const Cause& cause, Painter paint);

/// The `trapline watch` that shows the history of the spoilt word, quoted for a shell; or empty.
std::string watch_command_of(const Start& start, const Explanation& explanation);

}  // namespace trapline::report
