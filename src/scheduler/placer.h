#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/journal.h"

namespace gradwire::scheduler {

// Keeps the partition map. Moving a partition is: add a copy, wait until its primary reports it
// caught up, promote it, drop the old one.
class Placer {
 public:
  Placer(Journal& journal, Logger& log) : journal_(journal), view_(journal.view()), log_(log) {}

  // Gives each partition its first copies, which start empty and so in sync.
  void PlaceAll();
  // Call when a server has come, gone, fallen silent or begun to drain. Fails over, and sets new
  // targets. Returns the partitions whose last copy has gone.
  std::vector<uint32_t> OnServersChanged();
  // Gives up the moves that are under way, since a change of primary would restart the last save.
  void Freeze();
  void OnReport(const fb::CopyReportT& report);

  bool Holds(int server) const;
  // Every partition is where it should be.
  bool settled() const;

 private:
  bool Responsive(int server) const;
  bool Served(const std::vector<fb::Copy>& copies) const;
  void Retarget();
  std::vector<fb::Copy> Survivors(std::vector<fb::Copy> copies) const;
  void Advance(fb::PlacementT& placement, std::vector<fb::Copy> copies);
  fb::Copy NewCopy(int server, bool in_sync);

  Journal& journal_;
  cluster::View& view_;
  Logger& log_;
};

}  // namespace gradwire::scheduler
