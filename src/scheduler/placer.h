#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/journal.h"

namespace gradwire::scheduler {

// Keeps the partition map. To move a partition, it adds a copy, waits until the primary reports
// that the copy has caught up, promotes the copy if need be, and drops the old one. Each server
// sends or receives only a few copies at a time.
class Placer {
 public:
  Placer(Journal& journal, Logger& log) : journal_(journal), view_(journal.view()), log_(log) {}

  // Gives each partition its first copies, which start empty and so in sync.
  void PlaceAll();
  // Call when a server has joined, left, died, begun to drain, or begun or ceased to be silent.
  // Fails over and sets new targets. Returns the partitions that have lost their last good copy.
  std::vector<uint32_t> OnServersChanged();
  // Gives up the moves that are under way, since a change of primary would restart the last save.
  void Freeze();
  void OnReport(const fb::CopyReportT& report);
  // While this is on, a primary that can go on serving is not replaced, since it may be saving.
  void HoldPrimaries(bool held) { primaries_held_ = held; }
  // Takes each step that a hold has put off.
  void Resume();

  bool Holds(int server) const;  // Whether the server has a copy of any partition.
  // Whether every partition has exactly the copies of its target, and all of them are in sync.
  bool settled() const;

 private:
  bool Responsive(int server) const;
  bool HasUsableCopy(const std::vector<fb::Copy>& copies) const;
  void Retarget();
  std::vector<fb::Copy> Survivors(std::vector<fb::Copy> copies) const;
  void Advance(fb::PlacementT& placement, std::vector<fb::Copy> copies);
  void StartCopies();
  fb::Copy NewCopy(int server, bool in_sync);

  Journal& journal_;
  cluster::View& view_;
  Logger& log_;
  bool primaries_held_ = false;
};

}  // namespace gradwire::scheduler
