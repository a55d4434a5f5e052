trapline_part(trace
    breakpoints.cpp
    calls.cpp
    classify.cpp
    keys.cpp
    puppet.cpp
    startup.cpp
    ticker.cpp
    tracee.cpp
    tracer.cpp
    traps.cpp
)
if(TRAPLINE_ARCH STREQUAL arm64)
    target_sources(trapline_trace PRIVATE strides.cpp)
endif()
