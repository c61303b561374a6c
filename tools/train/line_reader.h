#pragma once

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace gradwire::train {

// The lines of a plain or gzip file. A line ends with LF, CRLF, CR or the file.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = size_t{16} << 20;

  explicit LineReader(std::string path);

  // The next line, without its ending or a byte order mark. It is valid until the next call.
  std::optional<std::string_view> Next();
  // `path:number` of the line that Next last returned.
  std::string Where() const;

 private:
  // Drops the lines already returned, and reads more. Returns false at the end of the file.
  bool Refill();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::string buffer_;
  size_t start_ = 0;  // Of the next line, in the buffer.
  uint64_t number_ = 0;
  bool after_cr_ = false;
};

}  // namespace gradwire::train
