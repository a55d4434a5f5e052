// For the self-contained command, which is linked with --wrap=dlopen.

/// A library of the machine would bring in that machine's C library, beside the one that is linked in. So
/// every optional library seems not to be installed.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the linker chooses the name.
extern "C" void* __wrap_dlopen(const char* /*name*/, int /*flags*/) {
    return nullptr;
}
