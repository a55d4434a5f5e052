#include "repeat/journal.hpp"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "arch/footprint.hpp"

namespace trapline::repeat {
namespace {

void append_word(std::string& bytes, std::uint64_t word) {
    bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
}

std::uint64_t take_word(std::string_view& bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    bytes.remove_prefix(sizeof word);
    return word;
}

Error journal_failure() {
    return Error::from_errno(errno, "cannot keep the program's input in a temporary file",
                             "set TMPDIR to a folder with room for it");
}

}  // namespace

std::vector<Range> written_by(const trace::SystemCall& call, Memory& memory) {
    std::vector<Range> ranges;
    const arch::Footprint footprint = arch::footprint_of(call.number, call.arguments, 0, memory, false);
    if (footprint.kind == arch::Footprint::Kind::guessed) return ranges;
    for (const arch::SyscallBuffer& buffer : footprint.buffers) {
        if (!buffer.written) continue;
        std::uint64_t size = call.result < 0 ? 0 : buffer.range.size();
        if (buffer.extent == arch::SyscallBuffer::Extent::counted && size != 0) {
            const std::uint64_t total = call.result * buffer.unit;
            size = std::min(size, total - std::min(total, buffer.skip));
        }
        ranges.push_back({buffer.range.begin, buffer.range.begin + size});
    }
    return ranges;
}

bool has_known_footprint(const trace::SystemCall& call, Memory& memory) {
    const auto kind = arch::footprint_of(call.number, call.arguments, 0, memory, false).kind;
    return kind == arch::Footprint::Kind::ordinary || kind == arch::Footprint::Kind::futex;
}

Reply reply_to(const trace::SystemCall& call, Memory& memory) {
    Reply reply{call.result};
    for (const Range range : written_by(call, memory)) {
        std::string& bytes = reply.buffers.emplace_back(range.size(), '\0');
        bytes.resize(memory.read_some(range.begin, std::as_writable_bytes(std::span(bytes))));
    }
    return reply;
}

void give_reply(Tid thread, trace::SystemCall call, const Reply& reply, Memory& memory) {
    call.result = reply.result;
    const std::vector<Range> ranges = written_by(call, memory);
    for (std::size_t i = 0; i < std::min(ranges.size(), reply.buffers.size()); ++i) {
        const std::size_t size = std::min<std::size_t>(ranges[i].size(), reply.buffers[i].size());
        const iovec here{const_cast<char*>(reply.buffers[i].data()), size};
        const iovec there{reinterpret_cast<void*>(ranges[i].begin), size};
        process_vm_writev(thread.value, &here, 1, &there, 1, 0);
    }
    if (auto state = arch::ThreadState::load(thread)) {
        state->set_syscall_result(reply.result);
        state->store(thread);
    }
}

void Journal::add(const Key& key, const Reply& reply) {
    if (!file_) {
        std::error_code ignored;
        std::string path = std::filesystem::temp_directory_path(ignored) / "trapline-XXXXXX";
        file_ = os::Descriptor(mkostemp(path.data(), O_CLOEXEC));
        if (!file_) throw journal_failure();
        unlink(path.c_str());
    }
    std::string bytes;
    append_word(bytes, reply.result);
    for (const std::string& buffer : reply.buffers) {
        append_word(bytes, buffer.size());
        bytes += buffer;
    }
    if (write(file_.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) throw journal_failure();
    places_[key].push_back({size_, size_ + bytes.size()});
    size_ += bytes.size();
}

std::optional<Reply> Journal::take(const Key& key, Cursor& cursor) const {
    const auto places = places_.find(key);
    if (places == places_.end() || cursor[key] >= places->second.size()) return {};
    const Range place = places->second[cursor[key]++];
    std::string stored(place.size(), '\0');
    if (pread(file_.get(), stored.data(), stored.size(), static_cast<off_t>(place.begin)) !=
        std::ssize(stored))
        throw journal_failure();
    std::string_view bytes = stored;
    Reply reply{static_cast<std::int64_t>(take_word(bytes))};
    while (!bytes.empty()) {
        const std::uint64_t size = take_word(bytes);
        reply.buffers.emplace_back(bytes.substr(0, size));
        bytes.remove_prefix(size);
    }
    return reply;
}

Journal::Cursor Journal::end() const {
    Cursor cursor;
    for (const auto& [key, places] : places_) cursor[key] = places.size();
    return cursor;
}

}  // namespace trapline::repeat
