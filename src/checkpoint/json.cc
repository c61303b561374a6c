#include "checkpoint/json.h"

#include "base/limits.h"
#include "base/text.h"

namespace gradwire::checkpoint {

Result<Json> ParseJson(std::string_view text) {
  if (JsonNestsDeeper(text, limits::kCheckpointJsonDepth)) {
    return Fail(Code::kDataLoss, "its JSON nests deeper than ", limits::kCheckpointJsonDepth);
  }
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    return Fail(Code::kDataLoss, "its JSON breaks off or is invalid at byte ", error.byte);
  } catch (const Json::out_of_range&) {
    return Fail(Code::kDataLoss, "its JSON holds a number that is out of range");
  }
}

Status Damaged(std::string_view path, std::string_view cause) {
  return Fail(Code::kDataLoss, path, " is damaged: ", cause);
}

}  // namespace gradwire::checkpoint
