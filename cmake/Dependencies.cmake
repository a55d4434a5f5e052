find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
pkg_check_modules(TRAPLINE_PC REQUIRED libdw libelf libbpf)

# The folder of src/arch, and the library that it disassembles with.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    set(TRAPLINE_ARCH x86)
    set(TRAPLINE_DISASSEMBLER Zydis)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    set(TRAPLINE_ARCH arm64)
    set(TRAPLINE_DISASSEMBLER capstone)
else()
    message(FATAL_ERROR "trapline runs on x86-64 and arm64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
find_library(DISASSEMBLER_LIBRARY ${TRAPLINE_DISASSEMBLER} REQUIRED)

# What a program that links the static library must link too.
set(TRAPLINE_LINK_LIBRARIES ${TRAPLINE_PC_LIBRARIES} fmt ${TRAPLINE_DISASSEMBLER})

# Recordings and reports.
pkg_check_modules(TRAPLINE_REPORT_PC REQUIRED libzstd zlib)
find_library(SIMDJSON_LIBRARY simdjson REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
list(APPEND TRAPLINE_LINK_LIBRARIES ${TRAPLINE_REPORT_PC_LIBRARIES} simdjson)

# Compressed debug information and demangling.
pkg_check_modules(TRAPLINE_DEBUGINFO_PC REQUIRED libdeflate liblzma libzstd zlib)
find_library(IBERTY_LIBRARY iberty REQUIRED)
list(APPEND TRAPLINE_LINK_LIBRARIES ${TRAPLINE_DEBUGINFO_PC_LIBRARIES} iberty ${CMAKE_DL_LIBS})

# The processor's own event names. The library itself is loaded only when a name needs it.
find_path(PFM_INCLUDE_DIR perfmon/pfmlib_perf_event.h REQUIRED)
