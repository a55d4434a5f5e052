// Reads its own memory through the library, and prints the version if that has worked.
#include <unistd.h>

#include <iostream>
#include <trapline/trapline.hpp>

int main(int argc, char** /*argv*/) try {
    // These need every other library, so that a missing one fails the link.
    if (argc > 1) trapline::diagnose(), trapline::open_sink(trapline::Output("-"), {}), trapline::Replay({});
    trapline::ProcessMemory memory{trapline::Pid(getpid())};
    if (memory.read<int>(reinterpret_cast<trapline::Address>(&argc)) != argc) return 1;
    std::cout << "trapline " << trapline::version() << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
