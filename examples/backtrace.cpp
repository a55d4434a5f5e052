// Print where every thread of another process stands.
#include <trapline/backtrace.hpp>
#include <trapline/launch.hpp>

#include <cstdio>

int main() {
    const auto child = trapline::launch({"true"});  // It waits inside `launch`.
    for (const trapline::Backtrace& thread : trapline::Backtracer(child.pid()).all()) {
        std::printf("thread %d\n", thread.tid.value);
        for (const trapline::Frame& frame : thread.stack) std::printf("    %s\n", frame.function.c_str());
    }
}
