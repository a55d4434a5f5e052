#pragma once

#include "names.h"

// Compilers describe such a class only in the unit that defines its first virtual function.
struct Widget {
    virtual void draw();
    long weight = 13;
};
