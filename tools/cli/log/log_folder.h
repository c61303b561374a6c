#pragma once

#include <functional>
#include <limits>
#include <map>
#include <string>

#include "cli/log/log_file.h"
#include "cli/log/sorter.h"

namespace gradwire::logs {

using Filter = std::function<bool(const Event&)>;

// A job's logs. Its events have the scheduler's time, and the name that their node came to have.
class LogFolder {
 public:
  // Reads the logs once, for their clocks and names. Unless they `may_be_empty`, it fails if they
  // hold no event.
  static Result<LogFolder> Open(std::string path, bool may_be_empty = false);

  Micros first_time() const;
  Micros last_time() const;

  // File by file.
  Status Scan(const Visit& visit) const;
  // By time. `wanted` sees every event once, in no useful order.
  Status InOrder(const Filter& wanted, const Visit& visit) const;
  // The same, and then whatever is written later, for as long as `go_on` says after each batch.
  Status Follow(const Filter& wanted, const Visit& visit, const std::function<bool()>& go_on);

 private:
  struct Source {
    std::string renamed_to;
    std::map<Micros, Micros> offsets;  // What to add to its times, from each time on.
    Micros first = std::numeric_limits<Micros>::max();
    Micros last = 0;
  };

  Status ScanRaw(const Visit& visit) const;
  void Learn(const Event& event);
  std::string_view FinalName(std::string_view node) const;
  Micros Corrected(std::string_view node, Micros time) const;
  void Correct(Event& event) const;
  Status Drain(Sorter& sorter, const Visit& visit) const;

  std::string path_;
  std::map<std::string, Source, std::less<>> sources_;
};

}  // namespace gradwire::logs
