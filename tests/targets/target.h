// Shared by the programs that the tests watch. Tests find a line by the "// @mark" that ends it.
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A function that stays a function, with its arguments where the ABI puts them.
#if __has_attribute(noipa)
#define OUTLINED __attribute__((noipa))
#else
#define OUTLINED __attribute__((noinline))
#endif

#define INLINED __attribute__((always_inline)) static inline

// Accesses do not merge across it, and a call before it is no tail call.
#define BARRIER() __asm__ __volatile__("" : : : "memory")

#ifdef __x86_64__
#define BREAKPOINT "int3"
#else
#define BREAKPOINT "brk #0"
#endif
