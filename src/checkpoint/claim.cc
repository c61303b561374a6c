#include "checkpoint/claim.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/pruning.h"
#include "checkpoint/series.h"

namespace gradwire::checkpoint {
namespace {

constexpr const char* kBidPrefix = ".bid-";

class Claim {
 public:
  Claim(Disk& disk, const std::string& folder, uint64_t run)
      : disk_(disk),
        folder_(folder),
        writer_(disk.WriterName()),
        mark_(fmt::format("{}{:016x}", kDraftMarkPrefix, HashBytes(writer_) ^ run)) {}

  // Returns whether the entry is now this claim's alone. If not, the claim has left nothing there.
  Result<bool> Try(uint32_t number) {
    const std::string entry = PathIn(folder_, EntryName(number));
    const std::string bid = PathIn(folder_, kBidPrefix + EntryName(number));
    // A killed job may have left a bid, and some mounts do not replace a file.
    Status placed = disk_.Remove(bid);
    if (placed.ok()) placed = WriteFile(disk_, bid, mark_);
    auto own = placed.ok() ? MakeAndMark(entry, bid) : GiveWayAfter(placed);
    RemoveBidsUpTo(number);
    return own;
  }

 private:
  Result<bool> MakeAndMark(const std::string& entry, const std::string& bid) {
    const Status made = disk_.MakeNewFolder(entry);
    if (made.code() == Code::kAlreadyExists) return false;
    GW_RETURN_IF_ERROR(made);
    auto own = Mark(entry, bid);
    if (own.ok() && *own) return true;
    const Status removed = disk_.Remove(PathIn(entry, mark_));
    (void)disk_.RemoveFolderIfEmpty(entry);
    GW_RETURN_IF_ERROR(own);
    GW_RETURN_IF_ERROR(removed);
    return false;
  }

  Result<bool> Mark(const std::string& entry, const std::string& bid) {
    GW_RETURN_IF_ERROR(WriteFile(disk_, PathIn(entry, mark_), writer_));
    GW_ASSIGN(const auto names, disk_.List(entry));
    if (names != std::vector{mark_}) return false;
    const auto bidder = ReadFile(disk_, bid, mark_.size());
    if (bidder.status().code() == Code::kNotFound) return false;
    return bidder.ok() ? *bidder == mark_ : GiveWayAfter(bidder.status());
  }

  // A mount reports a rival's use of the bid as it does a fault, so only an error that keeps coming
  // ends the claim.
  Result<bool> GiveWayAfter(const Status& error) {
    constexpr int kMostErrors = 20;
    if (++errors_ > kMostErrors) return error;
    return false;
  }

  // This also clears the bids of killed jobs. One that stays is removed by a later save.
  void RemoveBidsUpTo(uint32_t number) {
    const auto names = disk_.List(folder_);
    if (!names.ok()) return;
    for (const std::string& name : *names) {
      if (!name.starts_with(kBidPrefix)) continue;
      const auto bid_for = NumberOfEntry(name.substr(std::string_view(kBidPrefix).size()));
      if (bid_for && *bid_for <= number) (void)disk_.Remove(PathIn(folder_, name));
    }
  }

  Disk& disk_;
  const std::string& folder_;
  const std::string writer_;
  const std::string mark_;
  int errors_ = 0;
};

}  // namespace

Result<std::string> ClaimNumber(Disk& disk, const std::string& folder, uint64_t run) {
  constexpr int kAttempts = 1000;
  Claim claim(disk, folder, run);
  uint32_t number = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    GW_ASSIGN(const auto before, ListSeries(disk, folder));
    if (!before.empty()) number = std::max(number, *before.begin());
    if (number == UINT32_MAX) {
      return Fail(Code::kInvalidArgument, folder,
                  " has used its last checkpoint number; save to another folder");
    }
    GW_ASSIGN(const bool own, claim.Try(++number));
    if (!own) continue;
    std::string entry = PathIn(folder, EntryName(number));
    const auto after = ListSeries(disk, folder);
    if (after.ok() && (after->empty() || *after->begin() <= number)) return entry;
    // Another job is ahead, and may have used and freed this number since the first listing.
    GW_RETURN_IF_ERROR(RemoveDraft(disk, entry));
    GW_RETURN_IF_ERROR(after);
  }
  return Fail(Code::kIoError, "cannot claim a number in ", folder,
              ": the folder does not show just what was written to it");
}

}  // namespace gradwire::checkpoint
