#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "partition/op.h"

namespace gradwire::ps {

// What a partition has applied of each writer's sequence. It is replicated and moved with the rows,
// and is trimmed by the writers' watermarks alone.
class Writers {
 public:
  // Nothing for the write that is next. For any other, the answer: the first one again for a
  // duplicate, kRetry for one that is early, an error for one that is fenced.
  std::optional<Status> Check(const Op& write) const;
  // Fails unless the writes that a read must see have been applied.
  Status CheckRead(const Op& read) const;
  // A refused write uses up its number too.
  void Record(const Op& write, const Status& result);

  void Save(fb::PartitionImageT& image) const;
  void Load(const fb::PartitionImageT& image);

 private:
  struct Writer {
    uint32_t generation = 0;
    uint64_t next = 1;
    uint64_t watermark = 1;
    std::map<uint64_t, Status> refusals;
  };

  // Null for a generation that has not written yet.
  Result<const Writer*> Find(const Op& op) const;

  std::map<int, Writer> writers_;
};

}  // namespace gradwire::ps
