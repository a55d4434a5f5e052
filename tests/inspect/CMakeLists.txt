trapline_test(inspect inspect_test.cpp python_test.cpp)
target_link_libraries(inspect_tests PRIVATE watch_fixture)
