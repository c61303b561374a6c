#include <fcntl.h>

#include <array>
#include <cerrno>
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "base/limits.h"
#include "base/text.h"
#include "settings/json_text.h"
#include "settings/setting.h"
#include "settings/settings.h"
#include "settings/values.h"

namespace gradwire {
namespace {

// Stops just past the limit, so that an endless file is refused like a large one.
Result<std::string> ReadSettingsText(const std::string& path) {
  const Descriptor fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return Fail(Code::kNotFound, "cannot open it: ", ErrnoText());
  std::string text;
  std::array<char, 4096> block{};
  while (text.size() <= limits::kSettingsBytes) {
    const ssize_t got = ::read(fd.get(), block.data(), block.size());
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return Fail(Code::kIoError, "cannot read it: ", ErrnoText());
    if (got > 0) text.append(block.data(), got);
  }
  return text;
}

// Collects values by setting name. Two spellings of a key must not disagree.
Status Collect(std::string_view key, const nlohmann::json& value, Overrides& values) {
  GW_ASSIGN(const Setting* setting, FindSetting(key));
  const std::string name(setting->name);
  if (value.is_null()) return {};
  std::string text;
  if (value.is_array() && name == "endpoints") {
    for (const auto& item : value) text += (text.empty() ? "" : ",") + JsonScalarText(item);
  } else if (value.is_structured()) {
    return Invalid(name, " takes ", setting->Takes(), ", not an ", value.type_name());
  } else {
    text = JsonScalarText(value);
  }
  if (values.emplace(name, text).first->second != text) {
    return Invalid("it gives ", name, " two values; keep one");
  }
  return {};
}

// Reads MindSpore's form of `recovery_path`, and the misspelled key from MindSpore's comments.
Status CollectRecovery(const nlohmann::json& recovery, Overrides& values) {
  if (!recovery.is_object()) {
    return Invalid(R"(recovery takes {"storage_type": 1, "storage_file_path": "FOLDER"})");
  }
  for (const auto& [spelling, value] : recovery.items()) {
    const std::string key = AsciiLower(Trimmed(spelling));
    if (key == "storage_file_path" || key == "storge_file_path") {
      GW_RETURN_IF_ERROR(Collect("recovery_path", value, values));
    } else if (key != "storage_type") {
      return Invalid("recovery has no key ", Excerpt(spelling),
                     "; its keys are storage_type and storage_file_path");
    } else if (ParseInteger(JsonScalarText(value)) != 1) {
      return Invalid("recovery.storage_type takes 1, for files, not ",
                     Excerpt(JsonScalarText(value)));
    }
  }
  return {};
}

Result<Overrides> ParseSettingsFile(const std::string& path) {
  GW_ASSIGN(const auto text, ReadSettingsText(path));
  GW_ASSIGN(const auto json, ParseJsonObject(text));
  Overrides values;
  for (const auto& [key, value] : json.items()) {
    GW_RETURN_IF_ERROR(AsciiLower(Trimmed(key)) == "recovery" ? CollectRecovery(value, values)
                                                              : Collect(key, value, values));
  }
  return values;
}

}  // namespace

Result<Overrides> ReadSettingsFile(const std::string& path) {
  return WithContext(ParseSettingsFile(path), "file " + path);
}

}  // namespace gradwire
