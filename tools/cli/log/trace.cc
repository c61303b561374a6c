// Chrome's Trace Event format, written as the events come: its readers sort them.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/hash.h"
#include "base/text.h"
#include "cli/log/reports.h"

namespace gradwire::logs {
namespace {

class TraceWriter {
 public:
  TraceWriter(std::ostream& out, Micros origin) : out_(out), origin_(origin) {
    Put(R"({"displayTimeUnit":"ms","otherData":{"start_utc":")", FormatTime(origin),
        R"("},"traceEvents":[)");
  }

  void Add(const Event& event) {
    if (event.name == "recent") return;
    const std::string& track = TrackOf(event.node);
    const Micros at = event.time - origin_;
    Begin("X", event.name, track, at);
    Put(R"(,"dur":1,"args":{)");
    std::string_view key;
    std::string_view value;
    std::string_view comma;
    for (std::string_view rest = event.fields; TakeField(rest, key, value); comma = ",") {
      Put(comma);
      PutText(key);
      Put(":");
      PutText(value);
    }
    Put("}}");

    if (event.IsHop()) AddArrow(event, track, at);
    if (event.name == "table_call") {
      AddSpan(event.Text("op") + " " + event.Text("table"), track, at, event.Number("us"));
    } else if (event.name == "done" && event.Raw("method") != "table") {
      AddSpan(event.Text("method"), track, at, event.Number("us"));
    } else if (event.name == "wait_end") {
      AddSpan("wait " + event.Text("what"), track, at, event.Length("waited"));
    }
  }

  void End() {
    Put("\n]}\n");
    Flush();
  }

 private:
  // The keys that put an event on its node's track.
  const std::string& TrackOf(std::string_view node) {
    if (const auto found = tracks_.find(node); found != tracks_.end()) return found->second;
    const size_t number = tracks_.size() + 1;
    const std::string& track = tracks_[std::string(node)] =
        StrCat(R"(,"pid":)", number, R"(,"tid":)", number);
    for (const char* what : {"process_name", "thread_name"}) {
      Begin("M", what, track, 0);
      Put(R"(,"args":{"name":)", Quote(node), "}}");
    }
    return track;
  }

  // One arrow runs through the four hops of a call, which work out the same id for it.
  void AddArrow(const Event& event, const std::string& track, Micros at) {
    const bool calling = event.name == "send" || event.name == "done";
    const std::string_view peer = event.Raw("peer");
    const uint64_t id =
        Mix(HashBytes(calling ? event.node : peer) + event.Number("call")) ^
        Mix(HashBytes(calling ? peer : event.node) ^ HashBytes(event.Raw("request")));
    Begin(!calling ? "t" : event.name == "send" ? "s" : "f", "request", track, at);
    Put(R"(,"cat":"request","bp":"e","id":)", static_cast<int64_t>(id >> 11), "}");
  }

  // As an asynchronous event, since a node's calls overlap.
  void AddSpan(const std::string& name, const std::string& track, Micros end, Micros length) {
    const std::string quoted = Plain(name) ? name : Quote(name);
    ++spans_;
    for (const auto& [phase, at] :
         {std::pair("b", std::max<Micros>(end - length, 0)), {"e", end}}) {
      Begin(phase, quoted, track, at);
      Put(R"(,"cat":"call","id":)", spans_, "}");
    }
  }

  void Begin(std::string_view phase, std::string_view name, const std::string& track, Micros at) {
    Put(std::exchange(separator_, ",\n"), R"({"ph":")", phase, R"(","name":)");
    PutText(name);
    Put(track, R"(,"ts":)", at);
  }

  static bool Plain(std::string_view text) {
    return std::ranges::all_of(
        text, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; });
  }
  // `value` is as in a log line.
  void PutText(std::string_view value) {
    Plain(value) ? Put("\"", value, "\"") : Put(Quote(Unquote(value)));
  }

  // A stream would take most of the time.
  template <typename... Parts>
  void Put(const Parts&... parts) {
    (Append(parts), ...);
  }
  void Append(int64_t number) {
    std::array<char, 24> digits{};
    Append({digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr});
  }
  void Append(std::string_view text) {
    if (used_ + text.size() > buffer_.size()) {
      Flush();
      buffer_.resize(std::max(buffer_.size(), text.size()));
    }
    std::ranges::copy(text, &buffer_[used_]);
    used_ += text.size();
  }
  void Flush() {
    out_.write(buffer_.data(), static_cast<std::streamsize>(std::exchange(used_, 0)));
  }

  std::ostream& out_;
  const Micros origin_;
  std::string buffer_ = std::string(256 << 10, ' ');
  size_t used_ = 0;
  std::string_view separator_ = "\n";
  std::map<std::string, std::string, std::less<>> tracks_;
  int64_t spans_ = 0;
};

}  // namespace

Status PrintTrace(const LogFolder& folder, std::ostream& out) {
  TraceWriter writer(out, folder.first_time());
  GW_RETURN_IF_ERROR(folder.Scan([&writer](const Event& event) { writer.Add(event); }));
  writer.End();
  return {};
}

}  // namespace gradwire::logs
