# Built only on request; scripts/bench builds and runs them.
find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
    return()
endif()

add_library(benchmark_main STATIC main.cpp)
trapline_configure(benchmark_main)
target_link_libraries(benchmark_main PUBLIC benchmark::benchmark)

# trapline_benchmark(NAME [SOURCES...]): the program NAME_bench, from NAME.cpp and the other sources. It gets
# the `main` of main.cpp unless it has its own, tests/support, and the command's path as TRAPLINE_COMMAND.
function(trapline_benchmark name)
    add_executable(${name}_bench ${name}.cpp ${ARGN})
    trapline_configure(${name}_bench)
    target_include_directories(${name}_bench PRIVATE . ${PROJECT_SOURCE_DIR}/tests)
    target_compile_definitions(${name}_bench PRIVATE TRAPLINE_COMMAND="$<TARGET_FILE:trapline_cli>")
    target_link_libraries(${name}_bench PRIVATE trapline test_support benchmark_main)
    add_dependencies(${name}_bench trapline_cli)
endfunction()

trapline_benchmark(retarget)
trapline_benchmark(reads)
trapline_benchmark(stat)
trapline_benchmark(report)
trapline_benchmark(page)
trapline_benchmark(watch watching/contenders.cpp watching/run.cpp)
trapline_benchmark(ranges watching/run.cpp)
trapline_benchmark(servers watching/contenders.cpp watching/run.cpp)
trapline_benchmark(survival)
trapline_benchmark(first_hit)
trapline_benchmark(hunt watching/run.cpp)
trapline_benchmark(why watching/run.cpp)
