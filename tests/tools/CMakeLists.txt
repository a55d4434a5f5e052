trapline_test(tools
    after_test.cpp
    alarm_test.cpp
    counters_test.cpp
    doctor_test.cpp
    event_test.cpp
    example_test.cpp
    inspect_test.cpp
    stat_test.cpp
    watchpoint_test.cpp
)
target_link_libraries(tools_tests PRIVATE watch_fixture)
add_dependencies(tools_tests examples)
target_compile_definitions(tools_tests PRIVATE TRAPLINE_BUILD_FOLDER="${PROJECT_BINARY_DIR}")
