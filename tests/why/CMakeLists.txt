trapline_test(why why_test.cpp)
target_link_libraries(why_tests PRIVATE watch_fixture)
