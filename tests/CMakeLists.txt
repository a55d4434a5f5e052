find_package(GTest REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
include(GoogleTest)

# trapline_test(NAME SOURCES...): one test program for one folder of tests/.
function(trapline_test name)
    add_executable(${name}_tests ${ARGN})
    trapline_configure(${name}_tests)
    target_compile_options(${name}_tests PRIVATE -O0)
    target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name}_tests PRIVATE trapline test_support GTest::gmock_main ${RAPIDCHECK_LIBRARY})
    gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES LABELS ${name} TIMEOUT 120)
endfunction()

add_subdirectory(support)
add_subdirectory(os)
add_subdirectory(engines)
add_subdirectory(arch)
add_subdirectory(debuginfo)
