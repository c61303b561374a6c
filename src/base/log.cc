#include "base/log.h"

#include <algorithm>

namespace gradwire {
namespace {

constexpr Duration kRepeatInterval = std::chrono::seconds(5);
constexpr Duration kLongWait = std::chrono::seconds(3);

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
  const std::lock_guard lock(mutex_);
  node_ = std::move(node);
}

void Logger::Repeating(LogLevel level, std::string_view name, Fields fields) {
  uint64_t count = 0;
  {
    const std::lock_guard lock(mutex_);
    Repeats& repeats = repeats_[std::string(name)];
    count = ++repeats.count;
    if (clock_.Now() < repeats.quiet_until) return;
    repeats.quiet_until = clock_.Now() + kRepeatInterval;
  }
  Write(level, name, fields, count);
}

std::string Logger::waiting_for() const {
  const std::lock_guard lock(mutex_);
  return waits_.empty() ? "" : waits_.begin()->second;
}

void Logger::Write(LogLevel level, std::string_view name, Fields fields, uint64_t count) {
  LogEvent event{.level = level, .name = std::string(name)};
  for (const Field& field : fields) event.fields.emplace_back(field.key, field.value);
  if (count > 0) event.fields.emplace_back("count", std::to_string(count));
  {
    const std::lock_guard lock(mutex_);
    event.node = node_;
  }
  sink_(event);
}

LongWait::LongWait(Logger& log, std::string what, std::string name, Time since)
    : log_(log),
      what_(std::move(what)),
      name_(std::move(name)),
      since_(since),
      quiet_until_(since + kLongWait) {}

LongWait::~LongWait() {
  if (id_ == 0) return;
  log_.Info("wait_end", {{"what", what_}, {"name", name_}, {"waited", log_.clock_.Now() - since_}});
  const std::lock_guard lock(log_.mutex_);
  log_.waits_.erase(id_);
}

void LongWait::StillWaitingFor(std::string_view whom, Duration longest_silence) {
  const Time now = log_.clock_.Now();
  if (now < quiet_until_) return;
  quiet_until_ = now + std::min(now - since_, longest_silence);
  log_.Warn("wait", {{"what", what_}, {"name", name_}, {"for", whom}, {"waited", now - since_}});
  const std::lock_guard lock(log_.mutex_);
  if (id_ == 0) id_ = ++log_.last_wait_;
  log_.waits_[id_] = StrCat(what_, name_.empty() ? "" : " ", name_, ": ", whom);
}

}  // namespace gradwire
