#include "cli/log/log_folder.h"

#include <algorithm>
#include <thread>

#include "base/text.h"

namespace gradwire::logs {

Result<LogFolder> LogFolder::Open(std::string path, bool may_be_empty) {
  LogFolder folder;
  folder.path_ = std::move(path);
  GW_RETURN_IF_ERROR(folder.ScanRaw([&folder](const Event& event) { folder.Learn(event); }));
  if (may_be_empty || !folder.sources_.empty()) return folder;
  return Fail(Code::kNotFound, folder.path_, " holds no Gradwire events; give the job's folder, ",
              "or the one that its `log_dir` setting names");
}

Status LogFolder::ScanRaw(const Visit& visit) const {
  const auto files = ListLogs(path_);
  GW_RETURN_IF_ERROR(files);
  // By name, so that a copy of the folder gives the same output.
  std::vector<std::string> paths;
  for (const auto& [id, path] : *files) paths.push_back(path);
  std::ranges::sort(paths);
  for (const std::string& path : paths) {
    auto file = LogFile::Open(path);
    GW_RETURN_IF_ERROR(file);
    GW_RETURN_IF_ERROR(file->ReadToEnd(visit));
  }
  return {};
}

void LogFolder::Learn(const Event& event) {
  auto found = sources_.find(event.node);
  if (found == sources_.end()) found = sources_.emplace(event.node, Source()).first;
  Source& source = found->second;
  source.first = std::min(source.first, event.time);
  source.last = std::max(source.last, event.time);
  if (event.name == "clock") source.offsets[event.time] = event.Number("offset_us");
  if (event.name == "renamed") sources_[event.Text("was")].renamed_to = event.node;
}

std::string_view LogFolder::FinalName(std::string_view node) const {
  if (node.find('@') == std::string_view::npos) return node;
  const auto found = sources_.find(node);
  const bool renamed = found != sources_.end() && !found->second.renamed_to.empty();
  return renamed ? found->second.renamed_to : node;
}

Micros LogFolder::Corrected(std::string_view node, Micros time) const {
  const auto found = sources_.find(node);
  if (found == sources_.end() || found->second.offsets.empty()) return time;
  const auto& offsets = found->second.offsets;
  const auto later = offsets.upper_bound(time);
  return time + (later == offsets.begin() ? later : std::prev(later))->second;
}

void LogFolder::Correct(Event& event) const {
  event.node = FinalName(event.node);
  event.time = Corrected(event.node, event.time);
}

Micros LogFolder::first_time() const {
  Micros first = last_time();
  for (const auto& [node, source] : sources_) {
    if (source.last != 0) first = std::min(first, Corrected(FinalName(node), source.first));
  }
  return first;
}

Micros LogFolder::last_time() const {
  Micros last = 0;
  for (const auto& [node, source] : sources_) {
    last = std::max(last, Corrected(FinalName(node), source.last));
  }
  return last;
}

Status LogFolder::Scan(const Visit& visit) const {
  return ScanRaw([&](Event& event) {
    Correct(event);
    visit(event);
  });
}

Status LogFolder::Drain(Sorter& sorter, const Visit& visit) const {
  return sorter.Drain([&](Micros time, std::string_view line) {
    Event event = Event::Parse(line).value();
    event.time = time;
    event.node = FinalName(event.node);
    visit(event);
  });
}

Status LogFolder::InOrder(const Filter& wanted, const Visit& visit) const {
  Sorter sorter;
  GW_RETURN_IF_ERROR(Scan([&](const Event& event) {
    if (wanted(event)) sorter.Add(event.time, event.line);
  }));
  return Drain(sorter, visit);
}

Status LogFolder::Follow(const Filter& wanted, const Visit& visit,
                         const std::function<bool()>& go_on) {
  // An open file is read to its end even if it is rotated away, and no other takes its id.
  std::map<FileId, LogFile> open;
  while (true) {
    const auto listed = ListLogs(path_);
    GW_RETURN_IF_ERROR(listed);
    for (const auto& [id, path] : *listed) {
      if (open.contains(id)) continue;
      auto file = LogFile::Open(path);
      GW_RETURN_IF_ERROR(file);
      if (file->id() == id) open.emplace(id, std::move(*file));  // If not, it has just rotated.
    }
    Sorter sorter;
    for (auto& [id, file] : open) {
      GW_RETURN_IF_ERROR(file.Read([&](Event& event) {
        Learn(event);
        Correct(event);
        if (wanted(event)) sorter.Add(event.time, event.line);
      }));
    }
    std::erase_if(open, [](const auto& entry) { return entry.second.deleted(); });
    GW_RETURN_IF_ERROR(Drain(sorter, visit));
    if (!go_on()) return {};
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
}

}  // namespace gradwire::logs
