add_library(test_support STATIC
    browser.cpp
    build.cpp
    process.cpp
)
trapline_configure(test_support)
target_include_directories(test_support PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_support PUBLIC trapline)
target_compile_definitions(test_support PRIVATE
    TRAPLINE_TARGET_SOURCES="${PROJECT_SOURCE_DIR}/tests/targets"
    TRAPLINE_TARGET_CACHE="${PROJECT_BINARY_DIR}/tests/targets")
