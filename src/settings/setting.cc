#include "settings/setting.h"

#include <algorithm>
#include <array>

#include "base/address.h"
#include "base/text.h"
#include "settings/values.h"

namespace gradwire {
namespace {

// In the order of the enumerators.
constexpr std::array<std::string_view, 3> kRoleWords = {"scheduler", "server", "worker"};
constexpr std::array<std::string_view, 3> kLossWords = {"fail", "wait", "drop"};
constexpr std::array<std::string_view, 3> kLinkWords = {"none", "tables", "all"};

template <typename... Cases>
struct Match : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Match(Cases...) -> Match<Cases...>;

template <typename Enum>
std::optional<Enum> ParseWord(std::string_view text, std::span<const std::string_view> words) {
  const auto word = std::ranges::find(words, AsciiLower(text));
  if (word == words.end()) return std::nullopt;
  return static_cast<Enum>(word - words.begin());
}

std::optional<std::string> ParseHost(std::string_view text) {
  if (text == "*") return "0.0.0.0";
  const bool bare_ipv6 = std::ranges::count(text, ':') > 1 && !text.starts_with('[');
  const auto address = Address::Parse(bare_ipv6 ? StrCat("[", text, "]:1") : StrCat(text, ":1"));
  return address.ok() ? std::optional(address->host) : std::nullopt;
}

std::string CanonicalName(std::string_view name) {
  // This exceeds the length of any setting's name, and bounds the cost of EditDistance.
  constexpr size_t kLongest = 64;
  std::string canonical = AsciiLower(Trimmed(name).substr(0, kLongest));
  std::ranges::replace(canonical, '-', '_');
  return canonical;
}

}  // namespace

std::string Setting::Flag() const {
  std::string flag = StrCat("--", name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string Setting::Variable() const { return "GRADWIRE_" + AsciiUpper(name); }

std::string Setting::Takes() const {
  const auto number = [this] {
    const bool bounded = most != std::numeric_limits<int>::max();
    return StrCat("a whole number from ", least, bounded ? StrCat(" to ", most) : " up");
  };
  const std::string above = least > 0 ? " above 0" : "";
  return std::visit<std::string>(
      Match{[&](int Settings::*) { return number(); },
            [&](std::optional<int> Settings::*) { return number(); },
            [](bool Settings::*) { return "true or false"; },
            [&](uint64_t Settings::*) { return "a size" + above + ", such as 64MiB"; },
            [&](Duration Settings::*) { return "a time" + above + ", such as 500ms, 30s or 5m"; },
            [](Role Settings::*) { return "scheduler, server or worker"; },
            [](WorkerLoss Settings::*) { return "fail, wait or drop"; },
            [](DirectLinks Settings::*) { return "tables, all or none"; },
            [](std::string Settings::*) { return "text"; },
            [](HostField) { return "a host name or IP address, with no port"; },
            [](AddressField) { return "host:port or [IPv6]:port, with a port from 1 to 65535"; }},
      field);
}

bool Setting::Parse(std::string_view text, Settings& settings) const {
  text = Trimmed(text);
  const auto store = [&](auto member, const auto& value, bool in_range = true) {
    // NOLINTNEXTLINE(bugprone-optional-value-conversion): only some members are optional.
    if (value && in_range) settings.*member = *value;
    return value && in_range;
  };
  const auto store_number = [&](auto member) {
    const auto value = ParseInteger(text);
    return store(member, value, value >= least && value <= most);
  };
  const auto store_text = [&](std::string Settings::* member, bool valid) {
    return store(member, std::optional(text), valid && text.find('\0') == std::string_view::npos);
  };
  return std::visit(
      Match{[&](int Settings::* m) { return store_number(m); },
            [&](std::optional<int> Settings::* m) { return store_number(m); },
            [&](bool Settings::* m) { return store(m, ParseBoolean(text)); },
            [&](uint64_t Settings::* m) {
              const auto size = ParseBytes(text);
              return store(m, size, size >= static_cast<uint64_t>(least));
            },
            [&](Duration Settings::* m) {
              const auto time = ParseDuration(text);
              return store(m, time, time >= Duration(least));
            },
            [&](Role Settings::* m) { return store(m, ParseWord<Role>(text, kRoleWords)); },
            [&](WorkerLoss Settings::* m) {
              return store(m, ParseWord<WorkerLoss>(text, kLossWords));
            },
            [&](DirectLinks Settings::* m) {
              return store(m, ParseWord<DirectLinks>(text, kLinkWords));
            },
            [&](std::string Settings::* m) { return store_text(m, true); },
            [&](HostField f) { return store(f.member, ParseHost(text)); },
            [&](AddressField f) { return store_text(f.member, Address::Parse(text).ok()); }},
      field);
}

std::string Setting::Print(const Settings& settings) const {
  const auto word = [](auto value, std::span<const std::string_view> words) {
    const auto index = static_cast<size_t>(value);
    return index < words.size() ? std::string(words[index]) : std::to_string(index);
  };
  return std::visit<std::string>(
      Match{[&](int Settings::* m) { return std::to_string(settings.*m); },
            [&](std::optional<int> Settings::* m) {
              const std::optional<int> value = settings.*m;
              return value ? std::to_string(*value) : "";
            },
            [&](bool Settings::* m) { return settings.*m ? "true" : "false"; },
            [&](uint64_t Settings::* m) { return PrintBytes(settings.*m); },
            [&](Duration Settings::* m) { return PrintDuration(settings.*m); },
            [&](Role Settings::* m) { return word(settings.*m, kRoleWords); },
            [&](WorkerLoss Settings::* m) { return word(settings.*m, kLossWords); },
            [&](DirectLinks Settings::* m) { return word(settings.*m, kLinkWords); },
            [&](std::string Settings::* m) { return settings.*m; },
            [&](HostField f) { return settings.*f.member; },
            [&](AddressField f) { return settings.*f.member; }},
      field);
}

std::vector<const Setting*> AllSettings() {
  std::vector<const Setting*> all;
  for (const SettingSection& section : SettingSections()) {
    for (const Setting& setting : section.settings) all.push_back(&setting);
  }
  return all;
}

const Setting& NearestSetting(std::string_view name) {
  const std::string canonical = CanonicalName(name);
  const std::vector<const Setting*> all = AllSettings();
  const auto exact = std::ranges::find(all, canonical, &Setting::name);
  if (exact != all.end()) return **exact;
  // A name that is part of a setting's, or the reverse, is nearer than its spelling suggests.
  const auto distance = [&](const Setting* setting) {
    const int edits = EditDistance(canonical, setting->name);
    const bool part = setting->name.find(canonical) != std::string_view::npos ||
                      canonical.find(setting->name) != std::string::npos;
    return std::pair(part ? std::min(edits, 3) : edits, edits);
  };
  return *std::ranges::min(all, {}, distance);
}

Result<const Setting*> FindSetting(std::string_view name) {
  const Setting& nearest = NearestSetting(name);
  if (nearest.name == CanonicalName(name)) return &nearest;
  return Invalid("there is no setting ", Excerpt(name), "; did you mean ", Quote(nearest.name),
                 "?");
}

std::string SettingsReference() {
  const Settings defaults;
  std::string page;
  for (const SettingSection& section : SettingSections()) {
    page +=
        StrCat("\n## ", section.title,
               "\n\n| Key, flag and variable | Default | Takes | Meaning |\n|---|---|---|---|\n");
    for (const Setting& setting : section.settings) {
      const std::string value = setting.Print(defaults);
      page += StrCat("| `", setting.name, "`<br>`", setting.Flag(), "`<br>`", setting.Variable(),
                     "` | ", value.empty() ? "unset" : "`" + value + "`", " | ", setting.Takes(),
                     " | ", setting.help, " |\n");
    }
  }
  return page;
}

}  // namespace gradwire
