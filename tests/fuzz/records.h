// An input that is a list: each record is its length in two bytes, and then its bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "fuzz/target.h"

namespace gradwire::fuzz {

// Takes a T off the front. Bytes past the end read as 0.
template <typename T>
T Take(std::string_view& bytes) {
  T value{};
  const size_t size = std::min(sizeof value, bytes.size());
  if (size > 0) std::memcpy(static_cast<void*>(&value), bytes.data(), size);
  bytes.remove_prefix(size);
  return value;
}

inline std::string_view TakeBytes(std::string_view& bytes, size_t size) {
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(taken.size());
  return taken;
}

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline Inputs SplitRecords(std::string_view input) {
  Inputs records;
  while (!input.empty()) {
    const auto size = Take<uint16_t>(input);
    records.emplace_back(TakeBytes(input, size));
  }
  return records;
}

inline std::string JoinRecords(const Inputs& records) {
  std::string input;
  for (const std::string& record : records) {
    input += BytesOf(static_cast<uint16_t>(record.size())) + record;
  }
  return input;
}

}  // namespace gradwire::fuzz
