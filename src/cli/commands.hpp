// The commands. Each has a file of its own, a declaration here and a row in the table of main.cpp.
//
// A command declares its options on the `CommandLine`, calls `parse`, does its work and returns the exit
// status. `main` prints an `Error` that it throws, and picks the status for it.
#pragma once

#include "cli/command_line.hpp"

namespace trapline::cli {

constexpr int status_usage = 2;
constexpr int status_failed = 125;
constexpr int status_cannot_run = 126;
constexpr int status_not_found = 127;

int why_command(CommandLine& line);
int watch_command(CommandLine& line);
int hunt_command(CommandLine& line);
int report_command(CommandLine& line);
int stat_command(CommandLine& line);
int after_command(CommandLine& line);
int read_command(CommandLine& line);
int stack_command(CommandLine& line);
int doctor_command(CommandLine& line);
int breakpoint_command(CommandLine& line);

}  // namespace trapline::cli
