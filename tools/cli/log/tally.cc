#include "cli/log/tally.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "cli/log/story.h"

namespace gradwire::logs {
namespace {

// A bucket is known by the leading bits of its values, and how many follow them.
constexpr int kLeadingBits = 8;

template <typename Map>
typename Map::mapped_type& Entry(Map& map, std::string_view key) {
  const auto found = map.find(key);
  return found != map.end() ? found->second : map[std::string(key)];
}

void Count(const Event& event, Tally& tally) {
  Tally::Node& node = Entry(tally.nodes, event.node);
  if (event.name == "send") {
    Tally::Link& link = Entry(node.links, event.Raw("peer"));
    ++link.requests;
    link.bytes_out += event.Number("bytes");
  } else if (event.name == "done") {
    Entry(node.links, event.Raw("peer")).bytes_back += event.Number("bytes");
    if (event.Raw("code") == "ok")
      Entry(tally.latencies, event.Raw("method")).Add(event.Number("us"));
  } else if (event.name == "receive" || event.name == "reply") {
    node.logged.requests += event.name == "receive" ? 1 : 0;
    node.logged.bytes += event.Number("bytes");
  } else if (event.name == "table_call" && event.Raw("code") == "ok") {
    const std::string table = event.Text("table");
    tally.latencies[event.Text("op") + (table.empty() ? "" : " " + table)].Add(event.Number("us"));
  } else if (event.name == "totals") {
    node.has_total = true;
    node.total = {
        static_cast<uint64_t>(event.Number("requests_received")),
        static_cast<uint64_t>(event.Number("bytes_received") + event.Number("bytes_sent")),
        static_cast<uint64_t>(event.Number("rows"))};
  } else if (event.name == "wait" && event.Raw("what") != "handler" &&
             event.Raw("what") != "start") {
    for (const std::string& other : NodesIn(event.Text("for"))) ++tally.nodes[other].long_waits;
  }
  if (event.name == "step" || event.name == "totals") {
    node.step = std::max(node.step, event.Number("step"));
  }
}

// Finds who ended each step last. It takes the `step` events in the order of time.
class StepRace {
 public:
  explicit StepRace(Tally& tally) : tally_(tally) {}

  void Add(const Event& event) {
    // Workers that are further apart than this do not wait for each other.
    constexpr size_t kOpenSteps = 1 << 16;
    Finish& finish = steps_[event.Number("step")];
    finish = {&Entry(tally_.nodes, event.node), event.time,
              finish.last != nullptr ? event.time - finish.time : -1};
    Close(kOpenSteps);
  }

  void Close(size_t keep) {
    for (; steps_.size() > keep; steps_.erase(steps_.begin())) {
      const Finish& finish = steps_.begin()->second;
      if (finish.margin < 0) continue;
      ++tally_.steps_compared;
      ++finish.last->steps_last;
      finish.last->delay += finish.margin;
    }
  }

 private:
  struct Finish {
    Tally::Node* last = nullptr;
    Micros time = 0;
    Micros margin = -1;  // After the worker before it, if there was one.
  };

  Tally& tally_;
  std::map<int64_t, Finish> steps_;
};

}  // namespace

void Histogram::Add(Micros length) {
  const auto value = static_cast<uint64_t>(std::max<Micros>(length, 0));
  const int shift = std::max(static_cast<int>(std::bit_width(value)) - kLeadingBits, 0);
  const size_t bucket = (shift << kLeadingBits) + (value >> shift);
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  most_ = std::max(most_, length);
}

Micros Histogram::Percentile(int percent) const {
  uint64_t seen = 0;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (seen * 100 < count_ * percent) continue;
    const auto leading = static_cast<Micros>(bucket % (1 << kLeadingBits));
    return std::min(most_, ((leading + 1) << (bucket >> kLeadingBits)) - 1);
  }
  return most_;
}

Result<Tally> Tally::Of(const LogFolder& folder) {
  Tally tally;
  StepRace race(tally);
  // The bulk needs no order. Sorting the rest also drops the copy of a warning on standard error.
  const auto needs_order = [&tally](const Event& event) {
    const bool bulk = event.Level() == LogLevel::kDebug && event.name != "step";
    if (bulk) Count(event, tally);
    return !bulk;
  };
  GW_RETURN_IF_ERROR(folder.InOrder(needs_order, [&](const Event& event) {
    Count(event, tally);
    if (event.name == "step") race.Add(event);
  }));
  race.Close(0);
  return tally;
}

}  // namespace gradwire::logs
