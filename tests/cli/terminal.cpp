#include "cli/terminal.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "watch/run.hpp"

namespace trapline::testing {
namespace {

constexpr const char* shell_prompt = "ready> ";

}  // namespace

Terminal::Terminal() : master_(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK)) {
    const winsize size{.ws_row = 40, .ws_col = 100};
    termios modes{};
    if (!master_ || unlockpt(master_.get()) != 0 || ioctl(master_.get(), TIOCSWINSZ, &size) != 0 ||
        tcgetattr(master_.get(), &modes) != 0)
        throw std::runtime_error("cannot make a terminal");
    // What is typed must not be taken for an answer, and Ctrl-C must not discard output.
    modes.c_lflag = (modes.c_lflag & ~ECHO) | NOFLSH;
    tcsetattr(master_.get(), TCSANOW, &modes);

    const std::string path =
        std::filesystem::path(trapline_command()).parent_path().string() + ":/usr/bin:/bin";
    shell_.emplace(Words{"env", "-i", "TERM=xterm", "HISTFILE=", "PATH=" + path,
                         std::string("PS1=") + shell_prompt, "bash", "--norc", "--noediting", "-i"},
                   [name = std::string(ptsname(master_.get()))] {
                       const int terminal = open(name.c_str(), O_RDWR | O_CLOEXEC);
                       for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream)
                           dup2(terminal, stream);
                   });
    await_prompt();
}

Terminal::~Terminal() {
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
        const int pid = std::atoi(entry.path().filename().c_str());
        if (pid > 0 && getsid(pid) == shell_->pid().value) kill(pid, SIGKILL);
    }
}

void Terminal::type(const std::string& keys) {
    if (write(master_.get(), keys.data(), keys.size()) != std::ssize(keys))
        throw std::runtime_error("the terminal takes no input");
}

std::string Terminal::await(const std::string& text) {
    const auto has_come = [&] {
        std::array<char, 4096> block;
        const ssize_t count = read(master_.get(), block.data(), block.size());
        if (count > 0) unread_.append(block.data(), count);
        std::erase(unread_, '\r');
        return unread_.find(text) != std::string::npos;
    };
    try {
        wait_for(has_come, "'" + text + "'");
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(error.what() + (" in:\n" + unread_));
    }
    std::string seen = unread_.substr(0, unread_.find(text) + text.size());
    unread_.erase(0, seen.size());
    return seen;
}

std::string Terminal::await_prompt() {
    return await(shell_prompt);
}

std::string Terminal::enter(const std::string& line) {
    type(line + '\n');
    return await_prompt();
}

void Terminal::await_foreground_job() const {
    wait_for([&] { return tcgetpgrp(master_.get()) != shell_->pid().value; }, "a job in the foreground");
}

}  // namespace trapline::testing
