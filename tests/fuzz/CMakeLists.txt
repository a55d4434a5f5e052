# Every build compiles the targets, and tests them on their seeds. Only the fuzz preset links libFuzzer.
add_library(fuzz_targets OBJECT
    expressions.cpp
    fuzzer.cpp
    maps.cpp
    perf_maps.cpp
    perf_records.cpp
    recordings.cpp
)
trapline_configure(fuzz_targets)
target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/tests)

if(TRAPLINE_FUZZER)
    add_executable(fuzzer)
    target_link_libraries(fuzzer PRIVATE fuzz_targets trapline)
    target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
    target_compile_options(fuzz_targets PRIVATE -O0)
endif()

trapline_test(fuzz
    mutation_test.cpp
    ring_test.cpp
)
target_link_libraries(fuzz_tests PRIVATE fuzz_targets)
