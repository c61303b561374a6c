// The scheduler's services, as other parts of a node use them too. These calls block.
#pragma once

#include <string_view>
#include <vector>

#include "node/runtime.h"

namespace gradwire::internal {

struct Gathered {
  std::vector<Buffer> values;
  size_t own_index = 0;
};
// A brief answer has only the first value and the first that differs from it, whatever the size of
// the job. Its `own_index` is 0 on the first node alone.
enum class Extent : uint8_t { kWhole, kBrief };
Result<Gathered> Gather(Runtime& runtime, const Collective& collective, const Buffer& value,
                        Extent wanted = Extent::kWhole);

// All workers meet, and go on with the first failure among them.
Status Agree(Runtime& runtime, const std::string& name, const Status& own);

Buffer PackVerdict(const Status& status);
Status FirstFailure(const std::vector<Buffer>& verdicts);

// Without `replace`, a put returns the key's value afterwards.
Result<Buffer> AskAboutItem(Runtime& runtime, rpc::Method method, std::string_view name,
                            const Buffer& value = {}, bool replace = true);

Status CheckValue(std::string_view what, const Buffer& value);

}  // namespace gradwire::internal
