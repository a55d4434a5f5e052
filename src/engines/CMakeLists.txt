include(${PROJECT_SOURCE_DIR}/cmake/Bpf.cmake)
trapline_bpf_program(bpf/trap.bpf.c bpf_object_file)

trapline_part(engines
    ${CMAKE_CURRENT_BINARY_DIR}/bpf_object_file.cpp
    backlog.cpp
    bpf/bpf_engine.cpp
    bpf/filters.cpp
    bpf/kernel_layout.cpp
    bpf/program.cpp
    breakpoints.cpp
    cpu_rings.cpp
    merger.cpp
    live_memory.cpp
    perf_engine.cpp
    ptrace_engine.cpp
    ring_engine.cpp
    sideband.cpp
)
