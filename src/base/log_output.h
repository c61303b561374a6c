// Where events go. This is the only code that knows glog.
#pragma once

#include <string>

#include "gradwire/log.h"

namespace gradwire {

// With a `folder`, writes each event to the node's file there at once, so that it survives SIGKILL.
// Also passes it to the program's glog if that is initialized; if not, writes warnings and errors
// to standard error. It never initializes glog or sets its flags.
LogSink NewLogOutput(std::string folder);

}  // namespace gradwire
