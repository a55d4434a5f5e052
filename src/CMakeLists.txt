# trapline::trapline is the whole library. trapline::core has Watchpoint, Alarm, CounterGroup, launch and
# ProcessMemory again by themselves, for programs that need no debug information.
add_library(trapline STATIC)
add_library(trapline::trapline ALIAS trapline)
target_link_libraries(trapline PRIVATE ${TRAPLINE_LINK_LIBRARIES} Threads::Threads)

add_library(trapline_core STATIC)
add_library(trapline::core ALIAS trapline_core)
set_target_properties(trapline_core PROPERTIES EXPORT_NAME core OUTPUT_NAME trapline-core)
target_link_libraries(trapline_core PRIVATE ${TRAPLINE_CORE_LINK_LIBRARIES} Threads::Threads)

foreach(library trapline trapline_core)
    target_compile_features(${library} PUBLIC cxx_std_20)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()

# Each folder may use only those before it.
foreach(folder base os arch count self debuginfo expr select report run ptrace stacks control repeat heap capture resolve patch watch hunt why inspect measure doctor cli)
    add_subdirectory(${folder})
endforeach()
