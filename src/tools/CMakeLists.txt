trapline_part(tools
    alarm.cpp
    alarm_run.cpp
    backtrace.cpp
    cores.cpp
    countdown.cpp
    counters.cpp
    doctor.cpp
    ending.cpp
    estimate.cpp
    event.cpp
    event_info.cpp
    group.cpp
    inspection.cpp
    libpfm.cpp
    locate.cpp
    measurement.cpp
    remote_alarm.cpp
    sigtrap.cpp
    stepping.cpp
    variables.cpp
    watchpoint.cpp
)
target_include_directories(trapline_tools SYSTEM PRIVATE ${PFM_INCLUDE_DIR})
if(TRAPLINE_ARCH STREQUAL arm64)
    target_sources(trapline_tools PRIVATE detour.cpp)
endif()
