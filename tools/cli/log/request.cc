#include <algorithm>
#include <set>

#include "base/text.h"
#include "cli/log/reports.h"
#include "cli/output.h"

namespace gradwire::logs {
namespace {

struct Sighting {
  Micros time;
  cli::Row cells;
};

Sighting Sight(const Event& event) {
  const bool from_ring = event.name == "recent";
  std::string details;
  std::string_view key;
  std::string_view value;
  for (std::string_view rest = event.fields; TakeField(rest, key, value);) {
    if (key == "request" || key == "peer" || key == "hop" || key == "age_us") continue;
    details += StrCat(key, "=", value, " ");
  }
  return {event.time - event.Number("age_us"),
          {std::string(event.node), std::string(from_ring ? event.Raw("hop") : event.name),
           event.Text("peer"), details + (from_ring ? "(from a dump)" : "")}};
}

}  // namespace

Status PrintRequest(const LogFolder& folder, const std::string& id, std::ostream& out) {
  // A call that is retried for hours is as clear from its beginning.
  constexpr size_t kMostSightings = 100'000;
  if (id.empty() || id[0] == '0' || id.find_first_not_of("0123456789") != std::string::npos) {
    return Fail(Code::kInvalidArgument, Quote(id),
                " is not a request's id; give the number after request= in a log line");
  }
  std::vector<Sighting> path;
  size_t left_out = 0;
  // A node's own events say more than its ring, and a second dump no more than the first.
  std::set<std::string, std::less<>> dumped;
  std::set<std::string, std::less<>> covered;
  const auto wanted = [&id](const Event& e) { return e.name == "dump" || e.Raw("request") == id; };
  GW_RETURN_IF_ERROR(folder.InOrder(wanted, [&](const Event& event) {
    if (event.IsHop() || (event.name == "dump" && dumped.contains(event.node))) {
      covered.emplace(event.node);
    }
    if (event.name == "dump" || (event.name == "recent" && covered.contains(event.node))) return;
    if (event.name == "recent") dumped.emplace(event.node);
    if (path.size() < kMostSightings) return path.push_back(Sight(event));
    ++left_out;
  }));
  if (path.empty()) {
    return Fail(Code::kNotFound, "the logs do not mention request ", id, "; requests are logged ",
                "with GLOG_v=1 or after `gradwire log level 1`, as far as `log_sample` lets them");
  }

  std::ranges::stable_sort(path, {}, &Sighting::time);
  std::vector<cli::Row> rows = {{"AT", "AFTER", "NODE", "EVENT", "PEER", "DETAILS"}};
  Micros previous = path.front().time;
  for (const Sighting& sighting : path) {
    cli::Row& row = rows.emplace_back(sighting.cells);
    row.insert(row.begin(), {FormatLength(sighting.time - path.front().time),
                             "+" + FormatLength(sighting.time - previous)});
    previous = sighting.time;
  }
  out << "request " << id << ", from " << FormatTime(path.front().time) << " UTC\n"
      << cli::Columns(std::move(rows));
  if (left_out > 0) out << "and " << left_out << " later events\n";
  return {};
}

}  // namespace gradwire::logs
