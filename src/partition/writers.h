#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "partition/op.h"

namespace gradwire::ps {

// Records how far a partition has applied each writer's sequence of writes. The record is copied
// with the rows, and only the writers' watermarks trim it.
class Writers {
 public:
  // Returns nothing for the write that is next, and otherwise the write's answer. A duplicate gets
  // its original's answer, an early write gets kRetry, and a replaced writer gets an error.
  std::optional<Status> Check(const Op& write) const;
  // Fails unless the writes that a read must see have been applied.
  Status CheckRead(const Op& read) const;
  // Whether `op` names its writer's latest write, and no write from its watermark on has failed.
  bool EndsCleanlyAt(const Op& op) const;
  // A refused write uses up its number too.
  void Record(const Op& write, const Status& result);

  void Save(fb::PartitionImageT& image) const;
  void Load(const fb::PartitionImageT& image);

 private:
  struct Writer {
    uint32_t generation = 0;
    uint64_t next = 1;                    // The sequence number of the write to apply next.
    uint64_t watermark = 1;               // The writer will not ask again about a lower number.
    std::map<uint64_t, Status> refusals;  // The errors of writes from the watermark on.
  };

  // Returns null for a generation that has not written yet.
  Result<const Writer*> Find(const Op& op) const;

  std::map<int, Writer> writers_;
};

}  // namespace gradwire::ps
