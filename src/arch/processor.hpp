// The constants of the processor that trapline is built for. Each architecture defines the same names.
#pragma once

#if defined(__x86_64__)
#include "arch/x86/processor.hpp"
#elif defined(__aarch64__)
#include "arch/arm64/processor.hpp"
#endif
