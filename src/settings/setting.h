// The catalog of settings. Flags, variables, JSON keys and docs/settings.md all come from it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "settings/settings.h"

namespace gradwire {

struct Setting {
  // These two are text settings that must hold a host, and a host with a port.
  struct HostField {
    std::string Settings::* member;
  };
  struct AddressField {
    std::string Settings::* member;
  };
  using Field = std::variant<int Settings::*, std::optional<int> Settings::*, bool Settings::*,
                             uint64_t Settings::*, Duration Settings::*, Role Settings::*,
                             WorkerLoss Settings::*, DirectLinks Settings::*,
                             std::string Settings::*, HostField, AddressField>;

  std::string_view name;  // Also the JSON key.
  Field field;
  std::string_view help;
  // The range of a whole number. A time or a size may be zero only if `least` is.
  int least = 0;
  int most = 0;

  std::string Flag() const;      // --start-timeout
  std::string Variable() const;  // GRADWIRE_START_TIMEOUT
  std::string Takes() const;     // "a whole number from 1 to 8"
  bool IsSwitch() const { return std::holds_alternative<bool Settings::*>(field); }

  // Changes nothing and returns false if `text` is not what the setting takes.
  bool Parse(std::string_view text, Settings& settings) const;
  // The value as text that Parse accepts, or "" if the setting is unset.
  std::string Print(const Settings& settings) const;
};

struct SettingSection {
  std::string_view title;
  std::span<const Setting> settings;
};

std::span<const SettingSection> SettingSections();
std::vector<const Setting*> AllSettings();

// Ignores letter case, and takes `-` for `_`. An unknown name's error suggests the nearest.
Result<const Setting*> FindSetting(std::string_view name);
const Setting& NearestSetting(std::string_view name);

// The tables of docs/settings.md.
std::string SettingsReference();

}  // namespace gradwire
