#include "repeat/launcher.hpp"

#include <fcntl.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "os/proc.hpp"
#include "ptrace/thread.hpp"

namespace trapline::repeat {

Launcher::Launcher(std::vector<std::string> command, Pid first)
    : command_(std::move(command)),
      blocked_(trace::status_mask(os::main_thread(first), "SigBlk")),
      ignored_(trace::status_mask(os::main_thread(first), "SigIgn")) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(os::proc_path(first, "fd"), ignored)) {
        const std::string name = entry.path().filename();
        Inherited& each = inherited_.emplace_back(Inherited{.number = std::stoi(name), .path = "/dev/null"});
        std::string label;
        int flags = 0;
        std::istringstream(os::read_file(os::proc_path(first, "fdinfo/" + name)).value_or("")) >> label >>
            each.offset >> label >> std::oct >> flags;
        struct stat status {};
        if (stat(entry.path().c_str(), &status) != 0) continue;
        if ((S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) && (flags & O_ACCMODE) == O_RDONLY)
            each.file = os::Descriptor::open(entry.path(), O_RDONLY);
        if (each.file)
            each.path = "/proc/self/fd/" + std::to_string(each.file.get());
        else
            streams_.emplace(status.st_dev, status.st_ino);
    }
}

bool Launcher::is_stream(Tid thread, std::uint64_t descriptor) const {
    const auto number = static_cast<int>(descriptor);
    struct stat status {};
    return number >= 0 &&
           stat(os::proc_path(thread.value, "fd/" + std::to_string(number)).c_str(), &status) == 0 &&
           (S_ISCHR(status.st_mode) || streams_.contains({status.st_dev, status.st_ino}));
}

SuspendedChild Launcher::launch_again(bool in_new_session) const {
    return launch(command_, [this, in_new_session] { enter(in_new_session); });
}

SuspendedChild Launcher::launch_shell(const std::string& text) const {
    return launch({"/bin/sh", "-c", text}, [this] { enter(false); });
}

/// Runs in the child. The helper keeps the inherited numbers taken, so no file of ours has one of them.
void Launcher::enter(bool in_new_session) const noexcept {
    in_new_session ? setsid() : setpgid(0, 0);
    constexpr unsigned long query = 0xffffffff;
    personality(static_cast<unsigned>(personality(query)) | ADDR_NO_RANDOMIZE);
    // The first run has left its core file, if one was wanted.
    const rlimit none{};
    setrlimit(RLIMIT_CORE, &none);
    for (const Inherited& each : inherited_) {
        const auto file = os::Descriptor::open(each.path, each.file ? O_RDONLY : O_RDWR);
        lseek(file.get(), each.offset, SEEK_SET);
        dup2(file.get(), each.number);
    }
    sigset_t mask;
    sigemptyset(&mask);
    for (int signal = 1; signal < NSIG; ++signal) {
        if ((blocked_ & trace::mask_of(signal)) != 0) sigaddset(&mask, signal);
        std::signal(signal, (ignored_ & trace::mask_of(signal)) != 0 ? SIG_IGN : SIG_DFL);
    }
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

void end_with_tracer(Tid thread) noexcept {
    trace::Tracee(thread).set_options(trace::trace_options | PTRACE_O_EXITKILL);
}

}  // namespace trapline::repeat
