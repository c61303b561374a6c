#include "settings/json_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "base/limits.h"
#include "base/text.h"
#include "settings/values.h"

namespace gradwire {
namespace {

// The end of the comment that starts at `at`: `at` if none starts there, and npos if it never ends.
size_t CommentEnd(std::string_view text, size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with('#') || rest.starts_with("//")) {
    return std::min(text.find('\n', at), text.size());
  }
  if (!rest.starts_with("/*")) return at;
  const size_t close = text.find("*/", at + 2);
  return close == std::string_view::npos ? std::string_view::npos : close + 2;
}

// Blanks out what JSON forbids, so that an error's line and column still match the file.
Result<std::string> StrictJson(std::string_view text) {
  std::string strict(text);
  size_t comma = std::string::npos;  // The last comma, while no token has followed it.
  bool closed = true;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (const size_t end = CommentEnd(text, i); end != i) {
      closed = end != std::string_view::npos;
      for (; i < std::min(end, text.size()); ++i) strict[i] = text[i] == '\n' ? '\n' : ' ';
      --i;
    } else if (c != ' ' && c != '\t' && c != '\r' && c != '\n') {
      if ((c == '}' || c == ']') && comma != std::string::npos) strict[comma] = ' ';
      comma = c == ',' ? i : std::string::npos;
      if (c == '"') i = JsonStringEnd(text, i);
    }
  }
  if (JsonNestsDeeper(strict, limits::kJsonDepth)) {
    return Invalid("it is nested more than ", limits::kJsonDepth, " deep");
  }
  if (!closed) return Invalid("a /* has no */");
  return strict;
}

}  // namespace

Result<nlohmann::json> ParseJsonObject(std::string_view text) {
  using Json = nlohmann::json;
  if (text.size() > limits::kSettingsBytes) {
    return Invalid("it is larger than ", PrintBytes(limits::kSettingsBytes));
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return Invalid("it is UTF-16; save it as UTF-8");
  }
  GW_ASSIGN(const auto strict, StrictJson(text));

  // The parser itself would keep the last of two equal keys, in silence.
  std::vector<std::set<std::string>> keys;
  std::optional<std::string> repeated;
  const auto watch_keys = [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(parsed).second) {
      repeated = parsed.get<std::string>();
    }
    return true;
  };
  try {
    Json json = Json::parse(strict, watch_keys);
    if (repeated) return Invalid("it has the key ", Excerpt(*repeated), " twice");
    if (!json.is_object()) return Invalid("it must be a JSON object: {...}");
    return json;
  } catch (const Json::exception& error) {
    // Leaves out the library's own code for the error, which comes first, in brackets.
    const std::string_view what = error.what();
    return Invalid("it is not JSON:", what.substr(what.find(']') + 1, 300));
  }
}

std::string JsonScalarText(const nlohmann::json& value) {
  return value.is_string() ? std::string(Trimmed(value.get_ref<const std::string&>()))
                           : value.dump();
}

}  // namespace gradwire
