#pragma once

#include <cstring>

#include "arch/decoder.hpp"
#include "engines/events.hpp"
#include "os/kernel_memory.hpp"

namespace trapline::watch {

inline std::size_t read_captured(const engines::Captured& captured, Address address,
                                 std::span<std::byte> into) {
    const std::size_t offset = address - captured.address;
    if (offset >= captured.bytes.size()) return 0;
    const std::size_t count = std::min(into.size(), captured.bytes.size() - offset);
    std::memcpy(into.data(), &captured.bytes[offset], count);
    return count;
}

/// What an engine has saved of a process's memory at one trap.
class SavedMemory final : public Memory {
public:
    /// `stopped` is the memory of a thread that still waits at the trap, or null.
    SavedMemory(const engines::Trap& trap, Memory* stopped) noexcept : trap_(trap), stopped_(stopped) {}

    std::size_t read_some(Address address, std::span<std::byte> into) override {
        const auto holds_all = [&](const engines::Captured& captured) {
            return read_captured(captured, address, into) == into.size();
        };
        const Address word_address = trap_.slot & ~Address{arch::slot_width - 1};
        if (holds_all({trap_.stack.address, trap_.stack.bytes}) ||
            std::ranges::any_of(trap_.extras, holds_all) ||
            (trap_.word && holds_all({word_address, std::as_bytes(std::span(&*trap_.word, 1))})))
            return into.size();
        return stopped_ != nullptr ? stopped_->read_some(address, into) : 0;
    }

private:
    const engines::Trap& trap_;
    Memory* stopped_;
};

/// The few bytes of the kernel's code that came with the latest trap; if none did, its code as it is now.
class SavedCode final : public arch::Code {
public:
    void show(const engines::Captured& code) noexcept { code_ = code; }

    std::size_t read_some(Address address, std::span<std::byte> into) override {
        return code_.bytes.empty() ? live_.read_some(address, into) : read_captured(code_, address, into);
    }
    std::optional<Range> function_at(Address /*address*/) override { return {}; }
    bool is_volatile(Address /*address*/) override { return true; }

private:
    engines::Captured code_;
    os::KernelMemory live_;
};

}  // namespace trapline::watch
