#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"

namespace gradwire::ps {

// The scheduler's memory of its last checkpoint in each of a few folders, for the next incremental
// save there. A scheduler that restarts has none, and begins with a whole checkpoint.
class Chains {
 public:
  // About how many bytes of rows a save would write.
  struct Sizes {
    uint64_t whole = 0;
    uint64_t incremental = 0;
  };

  // The checkpoints that an incremental save to `folder` would be built on, newest first.
  std::vector<checkpoint::Base> BasesIn(const std::string& folder) const;
  // The numbers of the saves that later ones may be built on.
  std::vector<uint64_t> LastSaves() const;
  // Whether an incremental save spares more bytes of writing than it adds to each later read.
  bool IsWorthExtending(const std::string& folder, Sizes sizes) const;
  // `entry` is the checkpoint's own folder.
  void NoteSaved(const std::string& folder, const std::string& entry,
                 const checkpoint::Manifest& manifest, Sizes sizes);

 private:
  struct Chain {
    std::string folder;
    std::vector<checkpoint::Base> links;  // The newest comes first.
    uint64_t bytes = 0;                   // The sum of the links' Sizes.
  };

  const Chain* Find(const std::string& folder) const;

  std::list<Chain> chains_;  // The one that was saved last comes first.
};

}  // namespace gradwire::ps
