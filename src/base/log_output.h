// Where events go. This is the only code that knows glog.
#pragma once

#include <cstdint>
#include <string>

#include "gradwire/config.h"
#include "gradwire/log.h"

namespace gradwire {

// The event in glog's layout, with the time in UTC so that the files of different hosts compare.
std::string FormatLogLine(const LogEvent& event, Duration wall_time, int thread);

// With a `folder`, writes each event to the node's file there at once, so that it survives SIGKILL.
// At `max_bytes` the file becomes NAME.log.1, and so on up to NAME.log.4.
// Also passes it to the program's glog if that is initialized; if not, writes warnings and errors
// to standard error. It never initializes glog or sets its flags.
LogSink NewLogOutput(std::string folder, uint64_t max_bytes);

}  // namespace gradwire
