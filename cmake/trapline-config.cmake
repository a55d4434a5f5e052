# find_package(trapline) gives the target trapline::trapline.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/trapline-targets.cmake)
