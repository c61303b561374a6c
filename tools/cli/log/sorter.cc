#include "cli/log/sorter.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <queue>
#include <set>

#include "base/descriptor.h"
#include "base/hash.h"
#include "base/text.h"

namespace gradwire::logs {
namespace {

constexpr size_t kRunBytes = 64 << 20;

}  // namespace

void Sorter::Add(Micros time, std::string_view line) {
  if (text_.size() + line.size() > kRunBytes) Spill();
  // Growing by doubling would hold a large run twice while it is copied.
  if (text_.size() > kRunBytes / 64) text_.reserve(kRunBytes);
  entries_.push_back(
      {time, static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(line.size())});
  text_.append(line);
}

void Sorter::Spill() {
  if (failure_.ok()) {
    std::error_code ignored;
    std::string path = std::filesystem::temp_directory_path(ignored) / "gradwire-log-XXXXXX";
    const Descriptor made(::mkstemp(path.data()));
    std::fstream& run = runs_.emplace_back(path, std::ios::in | std::ios::out | std::ios::binary);
    if (made.valid()) ::unlink(path.c_str());
    std::ranges::stable_sort(entries_, {}, &Entry::time);
    for (const Entry& entry : entries_) {
      run.write(reinterpret_cast<const char*>(&entry), sizeof entry);
      run.write(&text_[entry.offset], entry.size);
    }
    if (!run.flush()) {
      failure_ = Fail(Code::kIoError, "cannot sort the logs in ", path, ": ", ErrnoText(),
                      "; set TMPDIR to a folder with room for them, or narrow the filters");
    }
  }
  entries_.clear();
  text_.clear();
}

Status Sorter::Drain(const Take& take) {
  Micros current = 0;
  std::set<uint64_t> seen;
  const Take once = [&](Micros time, std::string_view line) {
    if (std::exchange(current, time) != time) seen.clear();
    if (seen.insert(HashBytes(line)).second) take(time, line);
  };
  if (!runs_.empty()) return MergeRuns(once);
  std::ranges::stable_sort(entries_, {}, &Entry::time);
  for (const Entry& entry : entries_) once(entry.time, {&text_[entry.offset], entry.size});
  return {};
}

Status Sorter::MergeRuns(const Take& take) {
  Spill();
  GW_RETURN_IF_ERROR(failure_);
  using Head = std::pair<Micros, size_t>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  std::vector<std::string> lines(runs_.size());
  const auto advance = [&](size_t run) {
    Entry entry{};
    if (!runs_[run].read(reinterpret_cast<char*>(&entry), sizeof entry)) return;
    lines[run].resize(entry.size);
    if (runs_[run].read(lines[run].data(), entry.size)) heads.emplace(entry.time, run);
  };
  for (size_t run = 0; run < runs_.size(); ++run) {
    runs_[run].seekg(0);
    advance(run);
  }
  while (!heads.empty()) {
    const auto [time, run] = heads.top();
    heads.pop();
    take(time, lines[run]);
    advance(run);
  }
  if (std::ranges::none_of(runs_, &std::fstream::bad)) return {};
  return {Code::kIoError, "cannot read back a temporary file"};
}

}  // namespace gradwire::logs
