// Usage: fuzz --target=NAME [--seeds=FOLDER] [LIBFUZZER_ARGUMENT...]
// It writes the target's seeds to FOLDER first. Without a target it lists them.
#include <array>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <random>
#include <span>

#include "fuzz/records.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace gradwire::fuzz {
namespace {

Target::Options chosen;
Inputs seed_records;

void MutateBytes(std::string& bytes, size_t room) {
  const size_t size = bytes.size();
  bytes.resize(size + room);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

// Moving a FlatBuffer's bytes breaks its offsets, so most changes keep a record's length.
void MutateRecord(std::string& record, std::minstd_rand& random) {
  const auto way = random() % 8;
  if (way == 0 || record.size() < 8) return MutateBytes(record, 64);
  if (way < 4) {
    constexpr auto kEdges = std::to_array<uint64_t>(
        {0, 1, 2, 3, 0x7fffffff, 0x80000000, UINT32_MAX, INT64_MAX, UINT64_MAX - 1, UINT64_MAX});
    const size_t width = random() % 2 == 0 ? 4 : 8;
    const size_t at = random() % (record.size() / width) * width;
    std::memcpy(&record[at], &kEdges[random() % kEdges.size()], width);
    return;
  }
  std::string changed = record;
  MutateBytes(changed, 0);
  if (changed.size() == record.size()) record = changed;
}

void MutateRecords(Inputs& records, std::minstd_rand& random) {
  const auto any = [&random](Inputs& list) { return list.begin() + random() % list.size(); };
  switch (records.empty() ? 0 : random() % 12) {
    case 0:
      records.insert(records.begin() + random() % (records.size() + 1), *any(seed_records));
      break;
    case 1:
      records.insert(any(records), std::string(*any(records)));
      break;
    case 2:
      records.erase(any(records));
      break;
    case 3:
      std::iter_swap(any(records), any(records));
      break;
    default:
      MutateRecord(*any(records), random);
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  std::map<std::string, std::string> flags;
  for (const std::string_view flag : std::span(*argv, *argc)) {
    const size_t equals = flag.find('=');
    flags.emplace(flag.substr(0, equals), flag.substr(equals + 1));
  }
  if (!Target::All().contains(flags["--target"])) {
    for (const auto& [name, target] : Target::All()) std::cout << name << '\n';
    std::exit(flags["--target"].empty() ? 0 : 2);
  }
  chosen = Target::All().at(flags["--target"]);
  int number = 0;
  for (const std::string& seed : chosen.seeds()) {
    for (std::string& record : SplitRecords(seed)) seed_records.push_back(std::move(record));
    if (flags.contains("--seeds")) {
      std::ofstream(StrCat(flags["--seeds"], "/seed-", number++), std::ios::binary) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  if (!chosen.records) return LLVMFuzzerMutate(data, size, std::min(max_size, size + 256));
  std::minstd_rand random(seed);
  Inputs records = SplitRecords({reinterpret_cast<const char*>(data), size});
  for (auto changes = 1 + random() % 3; changes > 0; --changes) MutateRecords(records, random);
  return JoinRecords(records).copy(reinterpret_cast<char*>(data), max_size);
}

}  // namespace gradwire::fuzz
