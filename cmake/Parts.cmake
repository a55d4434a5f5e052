# The settings that all of our own C++ is compiled with.
function(trapline_configure target)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                           -Wno-missing-field-initializers $<$<BOOL:${TRAPLINE_WERROR}>:-Werror>)
    # In a unity build GCC takes each source for a header, whose classes must not hold a file-local type.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    target_include_directories(${target} SYSTEM PRIVATE $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
endfunction()

# One folder of src/, as a part of libtrapline.
function(trapline_part name)
    add_library(trapline_${name} OBJECT ${ARGN})
    trapline_configure(trapline_${name})
    set_target_properties(trapline_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_options(trapline_${name} PRIVATE -fno-semantic-interposition)
    target_sources(trapline PRIVATE $<TARGET_OBJECTS:trapline_${name}>)
endfunction()
