# Link a test program to this to run the command and read its records: see run.hpp.
add_library(watch_fixture STATIC run.cpp)
trapline_configure(watch_fixture)
target_precompile_headers(watch_fixture REUSE_FROM test_headers)
target_include_directories(watch_fixture PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(watch_fixture PRIVATE TRAPLINE_COMMAND="$<TARGET_FILE:trapline_cli>")
target_link_libraries(watch_fixture PUBLIC test_support GTest::gmock)
add_dependencies(watch_fixture trapline_cli)

trapline_test(watch
    access_test.cpp
    attach_test.cpp
    conduct_test.cpp
    confinement_test.cpp
    heap_test.cpp
    language_test.cpp
    narrow_test.cpp
    option_test.cpp
    refusal_test.cpp
    stack_test.cpp
    stress_test.cpp
)
target_link_libraries(watch_tests PRIVATE watch_fixture)
