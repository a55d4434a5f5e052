find_package(GTest REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
include(GoogleTest)

# Compiling the tests takes longer than running them, and their own code needs neither speed nor UBSan.
add_compile_options(-O0 $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=undefined>)
file(CONFIGURE OUTPUT test_headers.cpp CONTENT "")
add_library(test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/test_headers.cpp)
trapline_configure(test_headers)
target_link_libraries(test_headers PRIVATE GTest::gmock)
target_precompile_headers(test_headers PRIVATE
    <filesystem> <fmt/format.h> <fstream> <gmock/gmock.h> <nlohmann/json.hpp> <ranges> <thread>)

# These tests need an optimised build: they sample, limit trapline's memory, or make long runs over code that other
# tests reach. They get the label "speed", which the sanitizers leave out, and more time, since a loaded machine
# yields samples slowly. ManyThreadsAtOnce is here since AddressSanitizer's allocator can deadlock after a fork.
string(JOIN : need_speed
    Stress.* Budgets.* Races* Sharing* Waste* Recipes.* *Thousands* *InABrowser Conduct.OfTheProgramIsAsAlone
    Conduct.ASignalIsNotJudged* OrdinaryUser.GoesOverToPerf* Failures.ToAllocate* *RandomPrograms* *ManyThreadsAtOnce)

# trapline_test(NAME SOURCES... [EXCEPT FILTER]): the test program NAME_tests, labelled with its folder's name.
# ctest does not run the tests that match FILTER.
function(trapline_test name)
    cmake_parse_arguments(PARSE_ARGV 1 given "" EXCEPT "")
    add_executable(${name}_tests ${given_UNPARSED_ARGUMENTS})
    trapline_configure(${name}_tests)
    target_precompile_headers(${name}_tests REUSE_FROM test_headers)
    target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name}_tests PRIVATE trapline test_support test_main ${RAPIDCHECK_LIBRARY})
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
    # With an empty cache, Go 1.20 and later first compile their whole runtime.
    set(settings DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES LABELS ${folder} TIMEOUT 180
                 ENVIRONMENT GOCACHE=${PROJECT_BINARY_DIR}/tests/go-cache)
    gtest_discover_tests(${name}_tests TEST_FILTER -${need_speed}:${given_EXCEPT} ${settings})
    gtest_discover_tests(${name}_tests TEST_FILTER ${need_speed} ${settings} LABELS speed TIMEOUT 600)
endfunction()

add_subdirectory(support)
add_subdirectory(os)
add_subdirectory(capture)
if(TRAPLINE_ARCH STREQUAL x86)
    add_subdirectory(arch)
else()
    add_subdirectory(arm64)
endif()
add_subdirectory(debuginfo)
add_subdirectory(watch)
add_subdirectory(pages)
add_subdirectory(patch)
add_subdirectory(ptrace)
add_subdirectory(control)
add_subdirectory(select)
add_subdirectory(resolve)
add_subdirectory(report)
add_subdirectory(session)
add_subdirectory(cli)
add_subdirectory(library)
add_subdirectory(expr)
add_subdirectory(count)
add_subdirectory(self)
add_subdirectory(inspect)
add_subdirectory(measure)
add_subdirectory(doctor)
add_subdirectory(examples)
add_subdirectory(guest)
add_subdirectory(hunt)
add_subdirectory(why)
add_subdirectory(random)
add_subdirectory(fuzz)
