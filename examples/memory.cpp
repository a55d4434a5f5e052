// Read another process's memory: by address, and by name.
#include <trapline/launch.hpp>
#include <trapline/memory.hpp>
#include <trapline/variables.hpp>

#include <cstdio>

struct Header {
    int version;
    const char* title;
};

Header header{1, "the parent's"};

int main() {
    // Until it is resumed the child is a copy of this program, with the same addresses.
    const auto child = trapline::launch({"true"}, [] { header = {2, "the child's"}; });

    trapline::ProcessMemory memory(child.pid());
    const auto theirs = memory.read<Header>(reinterpret_cast<trapline::Address>(&header));
    const auto title = memory.read_string(reinterpret_cast<trapline::Address>(theirs.title));
    std::printf("version %d, %s\n", theirs.version, title.c_str());

    const trapline::Variable named = trapline::VariableReader(child.pid()).read("header/4");
    std::printf("%s is %s\n", named.path.c_str(), to_string(named.value).c_str());
}
