// The word that held the bad pointer of a fault, as far as the crashed process alone shows it.
#pragma once

#include "why/program.hpp"

namespace trapline::why {

/// "config->limit (at 0x55d0c0a012a8) held the bad pointer 0x41"; or empty. The thread stands at its fault.
std::string describe_bad_word(Program& program, control::Process& process, const arch::Registers& registers);

}  // namespace trapline::why
