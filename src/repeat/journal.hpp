// What system calls returned in one run, to be given to another.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "ptrace/stop.hpp"
#include "repeat/thread_key.hpp"
#include "trapline/memory.hpp"

namespace trapline::repeat {

/// What a system call gave the program.
struct Reply {
    std::int64_t result = 0;
    std::vector<std::string> buffers;  ///< The bytes of each range that `written_by` gives.
};

/// At its exit: the memory that the system call has written, or may have; one range for each of its buffers.
std::vector<Range> written_by(const trace::SystemCall& call, Memory& memory);

/// Is all that the system call writes known?
bool has_known_footprint(const trace::SystemCall& call, Memory& memory);

/// At the exit of `call`.
Reply reply_to(const trace::SystemCall& call, Memory& memory);

/// At the exit of the harmless system call that `thread` has made in place of `call`.
void give_reply(Tid thread, trace::SystemCall call, const Reply& reply, Memory& memory);

/// Replies, in order, for each thread and each system call. They are kept in a temporary file, since a
/// program's input has no bound.
class Journal {
public:
    using Key = std::pair<ThreadKey, long>;
    /// How many replies of each key have been taken.
    using Cursor = std::map<Key, std::size_t>;

    /// Throws `Error` if the file cannot be made or written.
    void add(const Key& key, const Reply& reply);
    std::optional<Reply> take(const Key& key, Cursor& cursor) const;

    /// The cursor that has taken all so far.
    Cursor end() const;

private:
    os::Descriptor file_;
    std::uint64_t size_ = 0;
    std::map<Key, std::vector<Range>> places_;  ///< In the file.
};

}  // namespace trapline::repeat
