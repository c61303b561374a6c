#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "store/spec.h"
#include "training/training.h"

namespace gradwire::internal {

// Creates, finds, lists and drops the job's tables. Each method blocks a user's thread.
class Catalog {
 public:
  explicit Catalog(Training& training) : training_(training), job_(training.job()) {}

  // These two give the spec for a handle. The scheduler decides whose options came first, so that
  // the partitions cannot disagree.
  Result<store::Spec> Create(store::Spec spec);
  Result<store::Spec> Find(std::string_view name);
  Result<std::vector<TableInfo>> List();
  Status Drop(std::string_view name);

 private:
  // How often a table's name had been dropped, as this worker knows it.
  struct KnownDrops {
    uint32_t opened = 0;   // When the worker last opened the table.
    uint32_t dropped = 0;  // Just after the worker last dropped the table.
  };

  // Describes the table with this id, or all tables for 0.
  Result<fb::CatalogT> Read(uint64_t table);
  store::Spec NoteOpened(store::Spec spec);
  uint32_t MeantTable(uint64_t table);

  Training& training_;
  JobLink& job_;
  std::map<uint64_t, KnownDrops> known_drops_;  // By table id. The main loop owns it.
};

}  // namespace gradwire::internal
