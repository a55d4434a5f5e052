trapline_core_part(base
    codes.cpp
    error.cpp
    frame_pool.cpp
    records.cpp
    text.cpp
    types.cpp
    value.cpp
)
target_compile_definitions(trapline_base PRIVATE TRAPLINE_VERSION="${PROJECT_VERSION}")
