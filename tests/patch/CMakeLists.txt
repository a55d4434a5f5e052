trapline_test(patch hooks_test.cpp patch_test.cpp)
target_link_libraries(patch_tests PRIVATE watch_fixture)
