trapline_test(arm64
    decoder_test.cpp
    library_test.cpp
    watch_test.cpp
)
target_link_libraries(arm64_tests PRIVATE watch_fixture)
