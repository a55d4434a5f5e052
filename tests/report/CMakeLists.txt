trapline_test(report
    call_tree_test.cpp
    codes_test.cpp
    formats_test.cpp
    output_test.cpp
    page_test.cpp
    replay_test.cpp
    runs.cpp
    text_test.cpp
)
target_compile_definitions(report_tests PRIVATE REPORT_TEST_FILES="${CMAKE_CURRENT_SOURCE_DIR}")
