// Settings, and where each came from.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/config.h"
#include "gradwire/status.h"

namespace gradwire {

// Variables by name.
using Environment = std::map<std::string, std::string, std::less<>>;
// Values by setting name, from code or from flags.
using Overrides = std::map<std::string, std::string>;

Environment ProcessEnvironment();

// A Config, and the settings that only serve to work one out.
struct Settings : Config {
  std::string interface;
  int workers_per_group = 0;
  int servers_per_group = 0;
  Duration poll_time{};

  // By setting name, the source that gave it, such as "GRADWIRE_WORKERS". Defaults have no entry.
  std::map<std::string, std::string, std::less<>> sources;
  std::vector<std::string> notes;  // What a person checking the settings should know.

  const Config& config() const { return *this; }
  bool Given(std::string_view name) const { return sources.contains(name); }
  // Sets a setting unless an earlier source has, or `value` is blank. Fails on an unknown name or a
  // bad value, and says which source gave it.
  Status Offer(std::string_view name, std::string_view value, std::string_view source);
};

// Gives each setting that names a folder the form that ResolveFolder makes of it.
Status ResolveFolders(Config& config);

// Implements Config::FromEnvironment, with `defaults` as the last source. It uses no network.
Result<Settings> ResolveSettings(const Overrides& overrides, const Environment& environment,
                                 const Overrides& defaults = {});

// The settings that are not at their defaults.
Overrides ChangedSettings(const Config& config);

// The variables that give another process exactly these settings, whatever launcher it runs under.
// They replace the variables of all settings, and GRADWIRE_CONFIG.
Environment WithSettings(Environment environment, const Config& config);

// The values in the JSON file at `path`, which may be a pipe.
Result<Overrides> ReadSettingsFile(const std::string& path);

}  // namespace gradwire
