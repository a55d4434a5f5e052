// For the programs that test name look-up. They print where the compiler says that things are, and then stop.
#pragma once

#include <signal.h>

#include "target.h"

// One line for a SPEC: the address and size that it must come to.
#define PLACE_AS(spec, address, size) \
    printf("%s\t%lu\t%lu\n", spec, (unsigned long)(address), (unsigned long)(size))
#define PLACE(object) PLACE_AS(#object, &(object), sizeof(object))

// Hands over to the test, which traces this program.
#define STOP() (fflush(stdout), raise(SIGTRAP))

// Makes the compiler keep an object in memory, whole.
#define ESCAPE(address) __asm__ __volatile__("" : : "r"(address) : "memory")
