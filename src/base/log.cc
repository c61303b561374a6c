#include "base/log.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/hash.h"

namespace gradwire {
namespace {

constexpr Duration kRepeatInterval = std::chrono::seconds(5);

void AppendField(std::string& line, std::string_view key, std::string_view value) {
  const bool bare = !value.empty() && std::ranges::all_of(value, [](char c) {
    return c > ' ' && c < 127 && c != '"' && c != '=' && c != '\\';
  });
  line.append(line.empty() ? "" : " ").append(key).append("=");
  line.append(bare ? std::string(value) : Quote(value));
}

}  // namespace

std::string LogEvent::ToString() const {
  std::string line;
  AppendField(line, "event", name);
  AppendField(line, "node", node);
  for (const auto& [key, value] : fields) AppendField(line, key, value);
  return line;
}

void Logger::Rename(std::string node) {
  {
    const MutexLock lock(mutex_);
    if (node == node_) return;
    node.swap(node_);
  }
  Info("renamed", {{"was", node}});
}

bool Logger::SetVerbosity(int verbosity, int sample) {
  const bool resampled = sample_.exchange(sample) != sample;
  return verbosity_.exchange(verbosity) != verbosity || resampled;
}

bool Logger::InSample(uint64_t id) const {
  return id == 0 ? verbosity_ > 1 : Mix(id) % sample_ == 0;
}

LogEvent Logger::MakeEvent(LogLevel level, std::string_view name,
                           std::span<const Field> fields) const {
  LogEvent event{.level = level, .name = std::string(name)};
  event.fields.reserve(fields.size());
  for (const Field& field : fields) event.fields.emplace_back(field.key, field.value);
  const MutexLock lock(mutex_);
  event.node = node_;
  return event;
}

void Logger::Write(LogLevel level, std::string_view name, std::span<const Field> fields) {
  sink_(MakeEvent(level, name, fields));
}

void Logger::Repeating(LogLevel level, std::string_view name, Fields fields) {
  LogEvent event = MakeEvent(level, name, fields);
  {
    const MutexLock lock(mutex_);
    Repeats& repeats = repeats_[event.name];
    event.fields.emplace_back("count", std::to_string(++repeats.count));
    repeats.held_back = std::move(event);
  }
  FlushRepeats(clock_.Now());
}

void Logger::Once(LogLevel level, std::string_view name, Fields fields) {
  {
    const MutexLock lock(mutex_);
    if (!written_once_.emplace(name).second) return;
  }
  Write(level, name, fields);
}

void Logger::FlushRepeats(Time now) {
  std::vector<LogEvent> due;
  {
    const MutexLock lock(mutex_);
    for (auto& [name, repeats] : repeats_) {
      if (!repeats.held_back || now < repeats.quiet_until) continue;
      repeats.quiet_until = clock_.Now() + kRepeatInterval;
      due.push_back(*std::exchange(repeats.held_back, {}));
    }
  }
  for (const LogEvent& event : due) sink_(event);
}

void Logger::GaveUp(std::string_view what, std::string_view name, std::string_view whom,
                    Duration waited, uint64_t request) {
  Repeating(
      LogLevel::kWarning, "gave_up",
      {{"what", what}, {"name", name}, {"for", whom}, {"waited", waited}, {"request", request}});
}

std::string Logger::waiting_for() const {
  const MutexLock lock(mutex_);
  return waits_.empty() ? "" : waits_.begin()->second;
}

LongWait::LongWait(Logger& log, std::string what, std::string name, Time since, uint64_t request)
    : log_(log),
      what_(std::move(what)),
      name_(std::move(name)),
      since_(since),
      request_(request),
      logged_at_(since),
      quiet_until_(since + kLong) {}

LongWait::~LongWait() {
  if (id_ == 0) return;
  log_.Info(
      "wait_end",
      {{"what", what_}, {"name", name_}, {"waited", log_.clock_.Now() - since_}, {"id", id_}});
  const MutexLock lock(log_.mutex_);
  log_.waits_.erase(id_);
}

void LongWait::ExpectSlowStart(Duration start_timeout) {
  expected_ = std::min<Duration>(start_timeout / 2, std::chrono::minutes(1));
}

void LongWait::StillWaitingFor(std::string_view whom, Duration longest_silence) {
  const Time now = log_.clock_.Now();
  if (now < (whom == whom_ ? quiet_until_ : logged_at_ + kLong)) return;
  logged_at_ = now;
  quiet_until_ = now + std::min(now - since_, longest_silence);
  whom_ = whom;
  {
    const MutexLock lock(log_.mutex_);
    if (id_ == 0) id_ = ++log_.last_wait_;
    log_.waits_[id_] = StrCat(what_, name_.empty() ? "" : " ", name_, ": ", whom);
  }
  std::vector<Field> fields = {
      {"what", what_}, {"name", name_}, {"for", whom}, {"waited", now - since_}, {"id", id_}};
  if (request_ != 0) fields.emplace_back("request", request_);
  log_.Write(now - since_ < expected_ ? LogLevel::kInfo : LogLevel::kWarning, "wait", fields);
}

}  // namespace gradwire
