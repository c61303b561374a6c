#include "gradwire/call_site.h"

#include "base/hash.h"

namespace gradwire {

CallSite::CallSite(std::source_location line) : id_(HashBytes(line.file_name()) + line.line()) {}

CallSite::CallSite(std::string_view text) : id_(HashBytes(text)) {}

}  // namespace gradwire
