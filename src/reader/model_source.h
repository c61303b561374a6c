#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "gradwire/reader.h"
#include "store/shard.h"
#include "system/context.h"

namespace gradwire::internal {

// Where a Reader's rows come from. gradwire/reader.h states the contracts, and checks the sizes.
class ModelSource {
 public:
  struct Request {
    const store::Spec* spec;  // As Find gave it.
    store::Keys keys;
    std::span<float> out;
  };

  virtual ~ModelSource() = default;
  virtual Result<std::vector<store::Spec>> List() = 0;
  // Gives nothing if there is no such table.
  virtual Result<std::optional<store::Spec>> Find(std::string_view name) = 0;
  virtual Status Pull(std::span<const Request> requests) = 0;
  virtual Status Scan(const store::Spec& spec, const ReaderTable::Visitor& visit) = 0;
  virtual Result<StateParts> Parts() = 0;
  virtual void Close() = 0;
  // Whether the source has threads, and this is the child of a fork, where they do not exist.
  virtual bool orphaned() const = 0;

  virtual std::optional<CheckpointInfo> checkpoint() { return {}; }
  virtual Result<bool> Refresh() { return false; }
  // The result may refer to this source.
  virtual std::shared_ptr<void> Pin() { return {}; }
};

Result<std::unique_ptr<ModelSource>> AttachToJob(const Config& config);
Result<std::unique_ptr<ModelSource>> LoadCheckpoints(const std::string& folder,
                                                     const CheckpointOptions& options);

inline Status ReaderClosed() { return {Code::kFailedPrecondition, "the reader has been closed"}; }
inline Status ForkedReader() {
  return {Code::kFailedPrecondition,
          "this process is a forked child, where the reader cannot follow its model; open a reader "
          "after the fork"};
}
// Gives kCancelled if the program has been interrupted.
Status CheckNotInterrupted(const Config& config);
// Sleeps between two looks at something that is not ready, and then makes that check.
Status PauseUnlessInterrupted(const Config& config);

}  // namespace gradwire::internal
