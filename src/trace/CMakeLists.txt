trapline_part(trace
    breakpoints.cpp
    calls.cpp
    classify.cpp
    keys.cpp
    pending.cpp
    puppet.cpp
    startup.cpp
    ticker.cpp
    tracee.cpp
    tracer.cpp
    traps.cpp
    waits.cpp
)
if(TRAPLINE_ARCH STREQUAL arm64)
    target_sources(trapline_trace PRIVATE strides.cpp)
endif()
