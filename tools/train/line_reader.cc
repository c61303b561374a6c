#include "train/line_reader.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "train/errors.h"

namespace gradwire::train {
namespace {

constexpr unsigned kReadBytes = 256 << 10;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

gzFile OpenFile(const std::string& path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) Refuse("cannot read ", path, ": ", error.message());
  if (!std::filesystem::is_regular_file(status)) {
    Refuse(path, " is a folder, a pipe or a device; give a file, which can be read more than once");
  }
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) Refuse("cannot read ", path, ": ", std::generic_category().message(errno));
  return file;
}

}  // namespace

LineReader::LineReader(std::string path)
    : path_(std::move(path)), file_(OpenFile(path_), gzclose) {}

std::optional<std::string_view> LineReader::Next() {
  if (after_cr_ && (start_ < buffer_.size() || Refill()) && buffer_[start_] == '\n') ++start_;
  ++number_;

  size_t length = 0;
  bool ended = false;
  do {
    const auto begin = buffer_.begin() + start_;
    const auto end =
        std::find_if(begin + length, buffer_.end(), [](char c) { return c == '\n' || c == '\r'; });
    length = end - begin;
    ended = end != buffer_.end();
    if (length > kMaxLineBytes) {
      Refuse(Where(), ": the line is longer than the limit of ", kMaxLineBytes >> 20,
             " MiB; give one row a line");
    }
  } while (!ended && Refill());

  after_cr_ = ended && buffer_[start_ + length] == '\r';
  if (!ended && length == 0) return std::nullopt;
  std::string_view line = std::string_view(buffer_).substr(start_, length);
  start_ += length + (ended ? 1 : 0);
  // Files that were joined with cat have one in the middle.
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line;
}

std::string LineReader::Where() const { return path_ + ":" + std::to_string(number_); }

bool LineReader::Refill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kReadBytes);
  const int count = gzread(file_.get(), &buffer_[kept], kReadBytes);
  // A truncated stream reads as a short one: only gzerror tells them apart.
  int error = Z_OK;
  const char* message = gzerror(file_.get(), &error);
  if (error != Z_OK) Refuse("cannot read ", message, "; the file is damaged or incomplete");
  buffer_.resize(kept + count);
  return count > 0;
}

}  // namespace gradwire::train
