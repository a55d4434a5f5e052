#include "repeat/layout.hpp"

#include <elf.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <random>

#include "os/proc.hpp"
#include "repeat/thread_key.hpp"

namespace trapline::repeat {

InitialStack::InitialStack(trace::Tracer& tracer, Tid thread)
    : tracer_(tracer), thread_(thread), registers_(thread_.registers()) {
    const auto read_next = [&] {
        std::uint64_t word = 0;
        thread_.peek(registers_.sp() + words_.size() * sizeof word,
                     std::as_writable_bytes(std::span(&word, 1)));
        return words_.emplace_back(word);
    };
    read_next();
    // The arguments, and then the environment.
    for (int list = 0; list < 2; ++list)
        while (read_next() != 0) continue;
    auxiliary_ = words_.size();
    while (read_next() != AT_NULL) read_next();
    read_next();
}

std::size_t InitialStack::entry(std::uint64_t key) const {
    std::size_t place = auxiliary_;
    while (words_[place] != key && words_[place] != AT_NULL) place += 2;
    return place;
}

void InitialStack::store(Address address, std::span<const std::byte> bytes) const {
    if (!thread_.poke(address, bytes)) throw Diverged();
}

std::string InitialStack::random_bytes() const {
    std::string bytes(16, '\0');
    thread_.peek(words_[entry(AT_RANDOM) + 1], std::as_writable_bytes(std::span(bytes)));
    return bytes;
}

void InitialStack::set_random_bytes(const std::string& bytes) const {
    store(words_[entry(AT_RANDOM) + 1], std::as_bytes(std::span(bytes)));
}

void InitialStack::hide_vdso() {
    const std::size_t place = entry(AT_SYSINFO_EHDR);
    if (words_[place] == AT_NULL) return;
    words_[place] = AT_IGNORE;
    store(registers_.sp() + place * sizeof(Address), std::as_bytes(std::span(&words_[place], 1)));
}

void InitialStack::shift_layout(unsigned seed) {
    std::mt19937 random(seed);
    const auto some_pages = [&] { return (random() % 4096 + 1) * os::page_size(); };
    trace::Injector& injector = tracer_.injector();
    injector.inject_syscall(
        thread_.tid(), SYS_mmap,
        {0, some_pages(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, ~std::uint64_t{0}, 0});
    if (const auto heap = injector.inject_syscall(thread_.tid(), SYS_brk))
        injector.inject_syscall(thread_.tid(), SYS_brk, {*heap + some_pages()});

    // The kernel has mapped 128 KiB below the stack pointer.
    const Address old_sp = registers_.sp();
    registers_.set_sp(old_sp - (words_.size() / 2 + 1 + random() % 4096) * 16);
    store(registers_.sp(), std::as_bytes(std::span(words_)));
    tracer_.set_registers(thread_.tid(), registers_);
}

}  // namespace trapline::repeat
