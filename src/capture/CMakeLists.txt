include(${PROJECT_SOURCE_DIR}/cmake/Bpf.cmake)
trapline_bpf_program(bpf/trap.bpf.c bpf_object_file)
trapline_bpf_program(bpf/probe.bpf.c probe_object_file)

trapline_part(capture
    ${CMAKE_CURRENT_BINARY_DIR}/bpf_object_file.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/probe_object_file.cpp
    bpf/bpf_engine.cpp
    bpf/filters.cpp
    bpf/kernel_layout.cpp
    bpf/probes.cpp
    bpf/program.cpp
    bpf/uprobe.cpp
    pages/buffers.cpp
    pages/contents.cpp
    pages/faults.cpp
    pages/keys.cpp
    pages/memory.cpp
    pages/plan.cpp
    pages/protection.cpp
    pages/space.cpp
    pages/space_state.cpp
    pages/syscalls.cpp
    pages/threads.cpp
    pages/touches.cpp
    perf/perf_engine.cpp
    ptrace/ptrace_engine.cpp
    rings/backlog.cpp
    rings/breakpoints.cpp
    rings/cpu_rings.cpp
    rings/merger.cpp
    rings/ring_engine.cpp
    rings/sample_records.cpp
    rings/sideband.cpp
    rings/sideband_records.cpp
)
