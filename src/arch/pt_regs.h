// What a BPF program must know of the processor. This is both C and C++.
#pragma once

#if defined(__x86_64__) || defined(TRAPLINE_BPF_FOR_x86)
#include "arch/x86/pt_regs.h"
#elif defined(__aarch64__) || defined(TRAPLINE_BPF_FOR_arm64)
#include "arch/arm64/pt_regs.h"
#endif
