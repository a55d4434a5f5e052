// Keeping the names of a process up to date as its libraries come and go.
#pragma once

#include "watch/context.hpp"
#include "watch/placer.hpp"

namespace trapline::watch {

/// For a program that stands at its first instruction: looks up the names if they are all in the program
/// itself, or it has no libraries. Otherwise it returns false, and they must wait for the libraries.
bool look_up_in_program(const Request& request, Process& process);

/// For a process whose modules are in order: gives up the watches in libraries that have gone, looks up
/// what is missing, and decides whether to go on waiting for the dynamic linker.
void follow_libraries(Context& context, Placer& placer, Process& process);

}  // namespace trapline::watch
