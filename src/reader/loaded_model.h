// The values of a checkpoint, in memory.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "gradwire/reader.h"
#include "store/shard.h"

namespace gradwire::internal {

// Several threads may use the const methods at once.
class LoadedModel {
 public:
  struct Table {
    void Pull(store::Keys keys, std::span<float> out) const;

    store::Spec spec;
    std::unique_ptr<store::Shard> rows;  // It has no optimizer state, and evicts nothing.
  };

  // All that takes the model to another checkpoint, read and verified.
  class Update {
    friend class LoadedModel;
    // A table keeps its rows, and takes these changes.
    struct Changes {
      std::vector<uint64_t> erased;
      std::vector<store::RowBatch> written;
    };

    std::map<std::string, Table, std::less<>> tables_;  // One that has changes has no rows here.
    std::map<std::string, Changes> changes_;
    StateParts parts_;
    CheckpointInfo info_;
    checkpoint::Manifest manifest_;
  };

  // Whether the model is that checkpoint's already.
  bool Holds(const checkpoint::Checkpoint& checkpoint) const;
  // Reads only the changes, if `checkpoint` is built on the model's own. It stops at the first
  // error that `go_on` gives.
  Result<Update> Read(Disk& disk, checkpoint::Checkpoint checkpoint,
                      const std::function<Status()>& go_on) const;
  // Leaves in `update` the tables that it replaces, so that the caller may free them later.
  void Apply(Update& update);

  const std::map<std::string, Table, std::less<>>& tables() const { return tables_; }
  const StateParts& parts() const { return parts_; }
  const std::optional<CheckpointInfo>& info() const { return info_; }

 private:
  // How many links of `checkpoint` are newer than the model, or nothing if it is none of them.
  std::optional<size_t> LinksAfter(const checkpoint::Checkpoint& checkpoint) const;
  static Status ReadShard(Disk& disk, const checkpoint::Checkpoint& checkpoint, size_t shard,
                          size_t newer_links, const std::function<Status()>& go_on, Update& update);

  std::map<std::string, Table, std::less<>> tables_;
  StateParts parts_;
  std::optional<CheckpointInfo> info_;
  checkpoint::Manifest manifest_;
};

}  // namespace gradwire::internal
