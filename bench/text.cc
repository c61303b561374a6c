#include "bench/text.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

namespace gradwire::bench {
namespace {

std::string Scaled(double value, const char* suffix, std::initializer_list<const char*> larger) {
  for (const char* next : larger) {
    if (std::abs(value) < 999.5) break;
    value /= 1000;
    suffix = next;
  }
  int decimals = 0;
  double size = std::abs(value);
  for (; decimals < 6 && size > 0 && size < 99.95; ++decimals) size *= 10;
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value << suffix;
  return text.str();
}

}  // namespace

std::string Abbreviate(double value) { return Scaled(value, "", {"k", "M", "G"}); }

std::string Microseconds(double value) { return Scaled(value, "us", {"ms", "s"}); }

std::string ByteCount(size_t bytes) {
  const char* unit = " B";
  for (const char* next : {" KiB", " MiB", " GiB"}) {
    if (bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = next;
  }
  return std::to_string(bytes) + unit;
}

std::string Join(const std::vector<std::string>& parts, const std::string& separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (!part.empty()) text += text.empty() ? part : separator + part;
  }
  return text;
}

std::vector<size_t> ColumnWidths(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  return widths;
}

void PrintRow(const Row& row, const std::vector<size_t>& widths, std::ostream& out) {
  std::string text;
  for (size_t i = 0; i < row.size(); ++i) {
    if (widths[i] == 0) continue;
    text += row[i] + std::string(2 + widths[i] - std::min(widths[i], row[i].size()), ' ');
  }
  out << text.substr(0, text.find_last_not_of(' ') + 1) << '\n' << std::flush;
}

}  // namespace gradwire::bench
