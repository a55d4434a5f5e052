// What /proc says about a process. A process may end at any moment, so absence is no error here.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trapline/types.hpp"

namespace trapline::os {

/// A position in a file, as opposed to an address.
enum class FileOffset : std::uint64_t {};

/// One line of /proc/PID/maps.
struct Mapping {
    Range range;
    int protection = 0;  ///< PROT_READ and the rest.
    bool shared = false;
    FileOffset offset{};
    std::uint64_t device = 0;  ///< As `st_dev`.
    std::uint64_t inode = 0;
    /// As the process's mount namespace names it, without " (deleted)"; or "[stack]", "[vdso]"; or empty.
    std::string path;

    bool operator==(const Mapping&) const = default;
};

/// "/proc/ID/`name`". The id may be any thread's.
std::string proc_path(Pid pid, std::string_view name);

constexpr Tid main_thread(Pid pid) noexcept {
    return Tid(pid.value);
}

/// Skips lines that it cannot make sense of.
std::vector<Mapping> parse_maps(std::string_view text);

/// Works also when the main thread has ended and others run on. Empty if it cannot be read.
std::vector<Mapping> mappings_of(Pid pid);

/// In rising order.
std::vector<Pid> all_processes();

/// In rising order; empty if there is no such process.
std::vector<Tid> threads_of(Pid pid);

/// A thread of `pid` that has not ended, through which the process's memory and files can be reached.
std::optional<Tid> live_thread_of(Pid pid);

/// The text after "`key`:" in /proc/TID/status.
std::optional<std::string> status_field(Tid tid, std::string_view key);

std::optional<Pid> process_of(Tid tid);

/// Does the thread exist, and is it more than a zombie?
bool is_alive(Tid tid);

/// Field `number` of /proc/TID/stat, as proc(5) counts them; from 4 on.
std::optional<std::uint64_t> stat_field(Tid tid, int number);

/// The thread's name; empty if it has gone.
std::string comm_of(Tid tid);

/// An entry of the auxiliary vector, such as AT_ENTRY. It is made of the program's own words.
std::optional<std::uint64_t> auxiliary_value(Pid pid, std::uint64_t key,
                                             std::size_t word_size = sizeof(long));

/// Parses "0-3,8". Throws `Error` if it is no such list.
std::vector<int> parse_cpu_list(std::string_view text);

std::vector<int> online_cpus();

std::uint64_t page_size() noexcept;

}  // namespace trapline::os
