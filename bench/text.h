// Numbers and tables for people to read.
#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace gradwire::bench {

// Three significant digits, such as 83.1, 0.950 or 6.90M.
std::string Abbreviate(double value);
// Such as "83.1us" or "1.20ms".
std::string Microseconds(double value);
// Exact, such as "64 B", "1000 B" or "4 KiB".
std::string ByteCount(size_t bytes);
std::string Join(const std::vector<std::string>& parts, const std::string& separator);

using Row = std::vector<std::string>;

// Those of the longest cells.
std::vector<size_t> ColumnWidths(const std::vector<Row>& rows);
// Leaves out a column of no width.
void PrintRow(const Row& row, const std::vector<size_t>& widths, std::ostream& out);

}  // namespace gradwire::bench
