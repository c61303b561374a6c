#include <algorithm>
#include <limits>

#include "base/text.h"
#include "cli/log/reports.h"
#include "settings/values.h"

namespace gradwire::logs {
namespace {

// A date and a time, a time on the logs' last day, or how long before their end.
Result<Micros> ParseMoment(const std::string& given, Micros last) {
  std::string text(Trimmed(given));
  const auto before = text.empty() || std::isalpha(static_cast<unsigned char>(text.back())) == 0
                          ? std::nullopt
                          : ParseDuration(text);
  if (before) return last - before->count() / 1000;

  if (text.starts_with('I') || text.starts_with('W') || text.starts_with('E')) text.erase(0, 1);
  if (text.ends_with('Z')) text.pop_back();
  std::erase(text, '-');
  std::ranges::replace(text, 'T', ' ');
  const bool dated = text.find(':') != 2;
  if (!dated) text.insert(0, FormatTime(last), 0, 9);
  const std::string midnight = FormatTime(0);
  if (text.size() >= 8 && text.size() < midnight.size()) text.append(midnight, text.size());
  if (const auto time = ParseTime(text)) return *time;
  return Fail(Code::kInvalidArgument, Excerpt(given), " is not a time; write one in UTC, as ",
              "2026-01-31T23:59:00 or 23:59:00, or how long before the logs end, as 5m");
}

bool Names(std::string_view wanted, std::string_view node) {
  return wanted == node || wanted == node.substr(0, node.find_first_of("/@"));
}

}  // namespace

Status PrintMerged(LogFolder& folder, const MergeOptions& options, std::ostream& out) {
  for (const std::string& node : options.nodes) {
    const bool other = node == "server" || node == "worker" || node.find('@') != std::string::npos;
    if (!other) GW_RETURN_IF_ERROR(NodeId::Parse(node));
  }
  const auto moment = [&folder](const std::string& text, Micros otherwise) {
    return text.empty() ? otherwise : ParseMoment(text, folder.last_time());
  };
  const auto since = moment(options.since, std::numeric_limits<Micros>::min());
  const auto until = moment(options.until, std::numeric_limits<Micros>::max());
  GW_RETURN_IF_ERROR(since);
  GW_RETURN_IF_ERROR(until);

  const Filter wanted = [&](const Event& event) {
    const auto names_it = [&event](const std::string& node) { return Names(node, event.node); };
    return event.time >= *since && event.time <= *until && event.Level() >= options.level &&
           (options.nodes.empty() || std::ranges::any_of(options.nodes, names_it)) &&
           (options.events.empty() || std::ranges::count(options.events, event.name) > 0);
  };
  const Visit print = [&out](const Event& event) { out << event.ToString() << '\n'; };
  if (!options.follow) return folder.InOrder(wanted, print);
  return folder.Follow(wanted, print, [&out] { return out.flush().good(); });
}

}  // namespace gradwire::logs
