#include "trapline/memory.hpp"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>
#include <random>

#include "os/helpers.hpp"
#include "os/proc.hpp"
#include "support/build.hpp"
#include "support/process.hpp"

namespace trapline::testing {

using Method = ProcessMemory::Method;

/// tests/targets/readable.c describes the layout.
struct Readable {
    Process process{{build("readable.c")}};
    const Address area = std::stoull(process.answer());
    const std::size_t page = os::page_size();

    bool holds_pattern(Address address, std::span<const std::byte> bytes) const {
        return std::all_of(bytes.begin(), bytes.end(),
                           [&](std::byte byte) { return byte == std::byte((address++ - area) % 251); });
    }
};

class EachMethod : public ::testing::TestWithParam<Method>, protected Readable {
protected:
    ProcessMemory memory{process.pid(), GetParam()};
    const Address readable_end = area + (GetParam() == Method::vm_readv ? 2 : 3) * page;
};

INSTANTIATE_TEST_SUITE_P(ProcessMemory, EachMethod,
                         ::testing::Values(Method::automatic, Method::vm_readv, Method::proc_mem,
                                           Method::ptrace));

TEST_P(EachMethod, APartialReadReturnsItsExactCount) {
    for (const std::size_t back : {std::size_t{3}, std::size_t{101}, 2 * page - 1}) {
        std::vector<std::byte> bytes(2 * back);
        ASSERT_EQ(memory.read_some(readable_end - back, bytes), back);
        EXPECT_TRUE(holds_pattern(readable_end - back, std::span(bytes).first(back)));
    }
    EXPECT_EQ(process.ask("hello\n"), "ok");
}

TEST_P(EachMethod, AnAddressThatIsNotMappedIsNamed) {
    EXPECT_THAT(error_from([&] { memory.read<long>(0x10); }).what(), ::testing::HasSubstr("0x10"));
    EXPECT_EQ(memory.try_read<long>(readable_end - 4), std::nullopt);
    EXPECT_EQ(memory.try_read<long>(~Address{0} - 3), std::nullopt);
    EXPECT_EQ(memory.try_read<long>(0x7ffffffffffffffc), std::nullopt);
}

TEST_P(EachMethod, HolesAreReportedAndZeroed) {
    std::vector<std::byte> bytes(6 * page - 20, std::byte{1});
    EXPECT_THAT(memory.read_with_holes(area + 10, bytes),
                ::testing::ElementsAre(Range{readable_end, area + 5 * page}));
    EXPECT_EQ(bytes[4 * page], std::byte{0});
    EXPECT_TRUE(holds_pattern(area + 5 * page, std::span(bytes).subspan(5 * page - 10)));
}

TEST_P(EachMethod, AStringEndsAtItsNulOrItsLimit) {
    EXPECT_EQ(memory.read_string(area + 248), "\xf8\xf9\xfa");
    EXPECT_EQ(memory.read_string(area + 'a', 3), "abc");
    EXPECT_EQ(error_from([&] { memory.read_string(readable_end - 2); }).error_number(), EFAULT);
}

TEST_P(EachMethod, ScatteredPiecesDoNotAffectEachOther) {
    std::mt19937 random(1);
    std::vector<std::array<std::byte, 24>> buffers(GetParam() == Method::ptrace ? 100 : 3000);
    std::vector<ProcessMemory::Piece> pieces;
    for (auto& buffer : buffers) {
        const std::size_t span = pieces.size() % 1500 < 50 ? 6 * page : 2 * page;
        pieces.push_back({area + random() % (span - 24), std::span(buffer).first(random() % 25)});
    }
    pieces[7] = {readable_end - 5, buffers[7]};
    pieces[8] = {~Address{0} - 5, buffers[8]};
    memory.read_scattered(pieces);
    for (const auto& piece : pieces) {
        std::array<std::byte, 24> alone;
        ASSERT_EQ(piece.count, memory.read_some(piece.address, std::span(alone).first(piece.into.size())));
        ASSERT_TRUE(holds_pattern(piece.address, piece.into.first(piece.count)));
    }
    EXPECT_EQ(pieces[7].count, 5);
}

TEST_P(EachMethod, ReadsOnWhenTheMainThreadHasEnded) {
    process.ask("leave\n");
    wait_for([&] { return !os::is_alive(os::main_thread(process.pid())); }, "the main thread's end");
    std::vector<std::byte> bytes(6 * page);
    EXPECT_EQ(memory.read_some(area, bytes), readable_end - area);
    EXPECT_EQ(ProcessMemory(process.pid(), GetParam()).read<char>(area + 9), 9);
}

TEST_P(EachMethod, DoesNotFollowAnExec) {
    process.ask("exec\n");
    for (const std::size_t size : {8, 1 << 20}) {
        std::vector<std::byte> bytes(size);
        EXPECT_EQ(error_from([&] { memory.read_some(area, bytes); }).error_number(), ESRCH);
    }
}

TEST_P(EachMethod, SaysWhenTheProcessHasEnded) {
    process.finish();
    EXPECT_EQ(error_from([&] { memory.try_read<long>(area); }).kind(), Error::Kind::not_found);
    EXPECT_EQ(error_from([&] { ProcessMemory(process.pid(), GetParam()); }).kind(), Error::Kind::not_found);
}

TEST(ProcessMemory, FallsBackWhenAMethodIsFiltered) {
    const auto read_with = [](Method method) {
        return in_own_process([&] {
            Readable target;
            filter_out(SYS_process_vm_readv);
            std::vector<std::byte> bytes(1 << 20);
            return std::to_string(ProcessMemory(target.process.pid(), method).read_some(target.area, bytes));
        });
    };
    EXPECT_EQ(read_with(Method::automatic), std::to_string(3 * os::page_size()));
    EXPECT_THAT(read_with(Method::vm_readv), ::testing::HasSubstr("seccomp"));
}

TEST(ProcessMemory, ReadsMoreThanOneSystemCallCanMove) {
    constexpr std::size_t window = 2 << 20;
    constexpr std::size_t size = (std::size_t{2} << 30) + window;
    Process process({build("readable.c"), std::to_string(size)});
    const Address area = std::stoull(process.answer());
    // The same 2 MiB over and over, so that the test needs no 2 GiB.
    const os::Descriptor file(memfd_create("window", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(file.get(), window), 0);
    auto* into = static_cast<std::byte*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (std::size_t at = 0; at < size; at += window)
        ASSERT_NE(mmap(into + at, window, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
                       file.get(), 0),
                  MAP_FAILED);
    ProcessMemory::Piece piece{area, {into, size}};
    ProcessMemory(process.pid(), Method::vm_readv).read_scattered({&piece, 1});
    EXPECT_EQ(piece.count, size);
    EXPECT_EQ(into[size - 1], std::byte{77});
    munmap(into, size);
}

TEST(CachedMemory, AnswersAsItsSourceDidUntilCleared) {
    Readable target;
    ProcessMemory memory(target.process.pid());
    CachedMemory cache(memory);
    std::vector<std::byte> bytes(4 * target.page);
    ASSERT_EQ(cache.read_some(target.area + 5, bytes), 3 * target.page - 5);
    EXPECT_TRUE(target.holds_pattern(target.area + 5, std::span(bytes).first(3 * target.page - 5)));
    target.process.finish();
    EXPECT_EQ(cache.read<char>(target.area + 9), 9);
    cache.clear();
    EXPECT_THROW(cache.read<char>(target.area + 9), Error);
}

}  // namespace trapline::testing
