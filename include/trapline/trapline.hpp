// All of the library. docs/library.md is the guide.
//
// Unless its header says otherwise, an object is for one thread at a time, one that has been moved from can
// only be assigned to or destroyed, and a function that is not `noexcept` may throw `Error`.
#pragma once

#include "trapline/alarm.hpp"
#include "trapline/backtrace.hpp"
#include "trapline/counters.hpp"
#include "trapline/doctor.hpp"
#include "trapline/error.hpp"
#include "trapline/event.hpp"
#include "trapline/explainer.hpp"
#include "trapline/hunter.hpp"
#include "trapline/launch.hpp"
#include "trapline/measurement.hpp"
#include "trapline/memory.hpp"
#include "trapline/records.hpp"
#include "trapline/remote_alarm.hpp"
#include "trapline/report.hpp"
#include "trapline/run.hpp"
#include "trapline/stack.hpp"
#include "trapline/types.hpp"
#include "trapline/value.hpp"
#include "trapline/variables.hpp"
#include "trapline/watcher.hpp"
#include "trapline/watchpoint.hpp"
