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
    page_buffers.cpp
    page_calls.cpp
    page_faults.cpp
    page_memory.cpp
    page_plan.cpp
    page_space.cpp
    page_threads.cpp
    page_touches.cpp
    pages.cpp
    perf_engine.cpp
    ptrace_engine.cpp
    ring_engine.cpp
    sideband.cpp
)
