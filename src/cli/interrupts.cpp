#include "cli/interrupts.hpp"

#include <array>
#include <atomic>
#include <cerrno>

#include "cli/countdown.hpp"
#include "cli/front.hpp"

namespace trapline::cli {
namespace {

constexpr std::array interrupting_signals{SIGINT, SIGQUIT, SIGTERM, SIGHUP};

std::atomic<Interrupts*> current_interrupts = nullptr;

/// A command inherits what is ignored, and gets the default for what is caught.
void catch_unless_ignored(int signal, void (*handler)(int, siginfo_t*, void*)) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) return;
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(signal, &action, nullptr);
}

}  // namespace

Interrupts::Interrupts(Observer observer) : observer_(std::move(observer)) {
    current_interrupts = this;
    // A shell starts its background jobs with SIGINT ignored, and yet `kill -INT` is how scripts end them.
    if (!observer_.starts_command) std::signal(SIGINT, SIG_DFL);
    for (const int signal : interrupting_signals) catch_unless_ignored(signal, on_signal);
}

Interrupts::~Interrupts() {
    current_interrupts = nullptr;
}

void Interrupts::on_signal(int signal, siginfo_t* info, void* /*context*/) {
    Interrupts* self = current_interrupts;
    if (self == nullptr) {
        std::signal(signal, SIG_DFL);
        raise(signal);
        return;
    }
    const int saved = errno;
    self->any_ = 1;
    if (signal == SIGTERM) {
        // Only now, since a command would have inherited this.
        struct sigaction action {};
        action.sa_handler = on_tick;
        action.sa_flags = SA_RESTART;
        sigaction(SIGALRM, &action, nullptr);
        start_countdown(signal);
    }
    if (const auto command = self->observer_.command()) {
        if (!is_from_keyboard(*info)) kill(command->value, signal);
        if (self->observer_.stops_command) kill(command->value, SIGCONT);
    } else {
        self->observer_.stop();
    }
    errno = saved;
}

void Interrupts::on_tick(int /*signal*/) {
    const int saved = errno;
    const Stage stage = countdown_stage();
    if (stage == Stage::exit) exit_out_of_time(SIGTERM);
    if (Interrupts* self = current_interrupts; self != nullptr && stage >= Stage::stop)
        self->observer_.stop();
    errno = saved;
}

void prepare_signals() {
    for (const int signal : {SIGPIPE, SIGXFSZ}) catch_unless_ignored(signal, [](int, siginfo_t*, void*) {});
    std::signal(SIGCHLD, SIG_DFL);
}

}  // namespace trapline::cli
