#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <cerrno>
#include <chrono>

#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "trapline/error.hpp"
#include "trapline/report.hpp"

namespace trapline {

struct Output::State {
    static constexpr std::size_t buffer_size = std::size_t{128} << 10;

    std::string name;
    os::Descriptor owned;
    int fd = -1;
    bool created = false;
    bool regular = false;  ///< A regular file that we opened, and so may cut.
    bool open_to_others = false;
    bool ours = false;
    bool append = false;
    bool begun = false;
    bool ended = false;
    std::string buffer;
    std::size_t open_line = 0;  ///< How many bytes have been sent since the last newline, if uncompressed.
    std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> compressor{nullptr, ZSTD_freeCCtx};
    std::string compressed;
    std::function<bool()> impatient;
    std::chrono::nanoseconds patience{};

    ~State() {
        if (created && !begun) unlink(name.c_str());
    }

    void open() {
        const int flags = O_WRONLY | O_CLOEXEC | O_NOCTTY | O_CREAT | (append ? O_APPEND : 0);
        fd = ::open(name.c_str(), flags | O_EXCL, 0600);
        created = fd >= 0;
        if (!created && errno == EEXIST) fd = ::open(name.c_str(), flags, 0600);
        if (fd < 0)
            throw Error::from_errno(errno, "cannot write to " + printable(name),
                                    "name a file in a folder that exists and that you may write to");
        owned = os::Descriptor(fd);
        struct stat status {};
        regular = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
        open_to_others = regular && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0;
        ours = created || status.st_uid == geteuid();
        if (open_to_others && !ours && geteuid() != 0) refuse_to_share();
    }

    [[noreturn]] void refuse_to_share() {
        ended = true;
        throw Error(
            Error::Kind::permission,
            "cannot write to " + printable(name) + ": it is another user's, and cannot be made private",
            "remove it, or name another file");
    }

    /// A file of ours keeps its mode only on a file system that has no modes, where a new one would be no
    /// better.
    void take_over() {
        if (open_to_others && fchmod(fd, S_IRUSR | S_IWUSR) != 0 && !ours) refuse_to_share();
        if (!append && ftruncate(fd, 0) != 0) fail(errno);
    }

    void drain(ZSTD_EndDirective directive) {
        if (!std::exchange(begun, true) && regular && !created) take_over();
        send(compressor ? compress(directive) : buffer);
        if (!compressor) open_line = open_line_after(buffer);
        buffer.clear();
    }

    std::size_t open_line_after(std::string_view sent) const noexcept {
        const std::size_t newline = sent.rfind('\n');
        return newline != std::string_view::npos ? sent.size() - newline - 1 : open_line + sent.size();
    }

    const std::string& compress(ZSTD_EndDirective directive) {
        compressed.resize(ZSTD_compressBound(buffer.size()) + ZSTD_CStreamOutSize());
        ZSTD_inBuffer in{buffer.data(), buffer.size(), 0};
        ZSTD_outBuffer out{compressed.data(), compressed.size(), 0};
        if (ZSTD_compressStream2(compressor.get(), &out, &in, directive) != 0) fail(ENOMEM);
        compressed.resize(out.pos);
        return compressed;
    }

    void send(std::string_view bytes) {
        using Clock = std::chrono::steady_clock;
        auto last_taken = Clock::now();
        for (std::size_t sent = 0; sent < bytes.size();) {
            const ssize_t count = ::write(fd, bytes.data() + sent, bytes.size() - sent);
            if (count >= 0) {
                sent += count;
                last_taken = Clock::now();
                if (sent == bytes.size() || regular) continue;
            } else if (errno == EAGAIN) {  // The watched program may have made a shared stream non-blocking.
                pollfd writable{fd, POLLOUT, 0};
                poll(&writable, 1, -1);
            } else if (errno != EINTR) {
                const int error_number = errno;
                if (regular) take_back(bytes.substr(0, sent));
                fail(error_number);
            }
            if (impatient && Clock::now() - last_taken >= patience && impatient()) {
                ended = true;
                throw Error(Error::Kind::system,
                            "gave up writing to " + printable(name) + ": nothing reads it fast enough");
            }
        }
    }

    /// Cuts off the broken line, or the broken block, that ends `sent`.
    void take_back(std::string_view sent) const {
        const std::size_t broken = compressor ? sent.size() : open_line_after(sent);
        const off_t end = lseek(fd, 0, SEEK_CUR) - static_cast<off_t>(broken);
        if (broken != 0 && ftruncate(fd, end) != 0) return;
        constexpr std::string_view empty_last_block("\1\0\0", 3);
        if (compressor && end > 0)
            std::ignore = pwrite(fd, empty_last_block.data(), empty_last_block.size(), end);
    }

    [[noreturn]] void fail(int error_number) {
        ended = true;
        const bool full = error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG;
        throw Error::from_errno(
            error_number, "cannot write to " + printable(name),
            full ? "make room, or write less: a .jsonl.zst file, --last or --summary-only" : "");
    }
};

Output::Output(const std::string& path, Mode mode) : state_(std::make_unique<State>()) {
    // Opened by name, a stream that is redirected to a file would be written from its start.
    if (path == "-" || path == "/dev/stdout") {
        state_->name = "standard output";
        state_->fd = STDOUT_FILENO;
    } else if (path == "/dev/stderr") {
        state_->name = "standard error";
        state_->fd = STDERR_FILENO;
    } else {
        state_->name = path;
        state_->append = mode == Mode::append;
        state_->open();
    }
    if (path.ends_with(".zst")) {
        state_->compressor.reset(ZSTD_createCCtx());
        if (!state_->compressor) state_->fail(ENOMEM);
    }
}

Output::Output(Output&&) noexcept = default;
Output& Output::operator=(Output&&) noexcept = default;
Output::~Output() = default;

void Output::write(std::string_view bytes) {
    if (state_->ended) return;
    state_->buffer += bytes;
    if (state_->buffer.size() >= State::buffer_size) flush();
}

void Output::flush() {
    if (!state_->ended && !state_->buffer.empty()) state_->drain(ZSTD_e_flush);
}

void Output::close() {
    if (std::exchange(state_->ended, true)) return;
    state_->drain(ZSTD_e_end);
    state_->owned.close();
    state_->fd = -1;
}

void Output::give_up_if(std::function<bool()> impatient) {
    give_up_if(std::move(impatient), std::chrono::seconds(2));
}

void Output::give_up_if(std::function<bool()> impatient, std::chrono::nanoseconds patience) {
    state_->impatient = std::move(impatient);
    state_->patience = patience;
}

int Output::columns() const noexcept {
    winsize size{};
    if (ioctl(state_->fd, TIOCGWINSZ, &size) != 0) return 0;
    return size.ws_col != 0 ? size.ws_col : 80;
}

}  // namespace trapline
