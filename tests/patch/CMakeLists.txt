trapline_test(patch patch_test.cpp)
target_link_libraries(patch_tests PRIVATE watch_fixture)
