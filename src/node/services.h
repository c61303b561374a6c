// The scheduler's services, as other parts of a node use them too. These calls block.
#pragma once

#include <string_view>

#include "node/runtime.h"

namespace gradwire::internal {

// Without `replace`, a put returns the key's value afterwards.
Result<Buffer> AskAboutItem(Runtime& runtime, rpc::Method method, std::string_view name,
                            const Buffer& value = {}, bool replace = true);

Status CheckValue(std::string_view what, const Buffer& value);

}  // namespace gradwire::internal
