#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/exchange.h"
#include "checkpoint/folder.h"
#include "checkpoint/shard_layout.h"
#include "table/floats.h"

namespace gradwire::checkpoint {
namespace {

template <typename... Parts>
Status CannotImport(const TensorFile& file, const std::string& tensor, const Parts&... parts) {
  return Fail(Code::kInvalidArgument, file.path, ": tensor ", Quote(tensor), " ", parts...);
}

std::vector<float> ToFloats(DType dtype, std::span<const std::byte> bytes) {
  std::vector<float> floats(bytes.size() / SizeOf(dtype));
  if (dtype != DType::kF64) {
    table::Decode(dtype == DType::kF16 ? WireType::kFloat16 : WireType::kBFloat16, bytes, floats);
    return floats;
  }
  for (size_t i = 0; i < floats.size(); ++i) {
    double value = 0;
    std::memcpy(&value, &bytes[i * sizeof(value)], sizeof(value));
    floats[i] = static_cast<float>(value);
  }
  return floats;
}

// Copies keys, whose bits are kept, or values, which become F32.
auto CopyOf(const TensorFile& file, const Tensor& tensor) {
  return [&file, &tensor](const Sink& sink) {
    const Sink convert = [&](std::span<const std::byte> bytes) {
      const std::vector<float> floats = ToFloats(tensor.dtype, bytes);
      return sink(std::as_bytes(std::span(floats)));
    };
    const bool as_is = tensor.dtype <= DType::kI64 || tensor.dtype == DType::kF32;
    return Stream(*file.file, tensor.offset, tensor.count * SizeOf(tensor.dtype),
                  as_is ? sink : convert);
  };
}

// The one shard file of an imported checkpoint, and what its manifest says.
class ImportPlan {
 public:
  explicit ImportPlan(const TensorFile& file) : file_(file) {}

  Status Add(const std::string& name, const Tensor& tensor) {
    const size_t dot = std::min(name.rfind('.'), name.size());
    const std::string table = name.substr(0, dot);
    if (name.substr(dot) == kKeysSuffix) {
      if (file_.Find(table + kValuesSuffix) != nullptr) return {};
      return CannotImport(file_, name, "has no ", Quote(table + kValuesSuffix), " beside it");
    }
    if (name.substr(dot) != kValuesSuffix) {
      return CannotImport(file_, name,
                          "belongs to no table; name tensors TABLE.keys and TABLE.values");
    }
    if (tensor.dtype <= DType::kI64 || tensor.dtype == DType::kU32) {
      return CannotImport(file_, name, "holds integers; values take F32, F64, F16 or BF16");
    }
    const Tensor* keys = file_.Find(table + kKeysSuffix);
    return keys == nullptr ? AddDenseTable(table, tensor) : AddSparseTable(table, *keys, tensor);
  }

  Result<Checkpoint> Commit(Disk& disk, const std::string& folder) && {
    const auto draft = BeginCheckpoint(disk, folder, {});
    GW_RETURN_IF_ERROR(draft);
    Checkpoint checkpoint{*draft, {.tables = std::move(tables_)}};
    const auto digest = WriteTensors(disk, checkpoint.PathOf(shard_), std::move(tensors_));
    GW_RETURN_IF_ERROR(digest);
    GW_RETURN_IF_ERROR(disk.SyncFolder(*draft));
    shard_.bytes = digest->bytes;
    shard_.checksum = digest->checksum;
    checkpoint.manifest.shards.push_back(std::move(shard_));
    GW_RETURN_IF_ERROR(CommitCheckpoint(disk, *draft, checkpoint.manifest, 0));
    return checkpoint;
  }

 private:
  Status AddSpec(const table::Spec& spec) {
    if (const Status status = spec.Validate(); !status.ok()) return status.WithContext(file_.path);
    tables_.push_back({.spec = spec, .values_only = true});
    return {};
  }

  Status AddSparseTable(const std::string& name, const Tensor& keys, const Tensor& values) {
    if (keys.dtype > DType::kI64 || keys.shape.size() != 1) {
      return CannotImport(file_, name + kKeysSuffix, "must be I64 or U64, in one dimension");
    }
    const uint64_t dim = values.shape.size() == 2 ? values.shape[1] : 1;
    if ((values.shape != Shape{keys.count, dim} && values.shape != keys.shape) ||
        dim > limits::kRowFloats) {
      return CannotImport(file_, name + kValuesSuffix, "has shape [", Join(values.shape),
                          "]; it takes [", keys.count, ",dim]: a row for each key, of at most ",
                          limits::kRowFloats, " values");
    }
    GW_RETURN_IF_ERROR(AddSpec(table::Spec::Sparse(name, {.dim = static_cast<uint32_t>(dim)})));
    shard_.rows[name] = keys.count;
    tensors_.push_back({name + kKeysSuffix, DType::kU64, keys.shape, CopyOf(file_, keys)});
    tensors_.push_back(
        {name + kValuesSuffix, DType::kF32, {keys.count, dim}, CopyOf(file_, values)});
    return {};
  }

  Status AddDenseTable(const std::string& name, const Tensor& values) {
    if (values.shape.size() != 1) {
      return CannotImport(file_, name + kValuesSuffix, "has shape [", Join(values.shape), "]; add ",
                          Quote(name + kKeysSuffix),
                          " for a sparse table, or flatten it for a dense one");
    }
    GW_RETURN_IF_ERROR(AddSpec(table::Spec::Dense(name, {.size = values.count})));
    std::vector<uint64_t> chunks(tables_.back().spec.chunks());
    std::iota(chunks.begin(), chunks.end(), 0);
    shard_.rows[name] = chunks.size();
    tensors_.push_back(
        {name + kKeysSuffix, DType::kU64, {chunks.size()}, [chunks](const Sink& sink) {
           return sink(std::as_bytes(std::span(chunks)));
         }});
    tensors_.push_back({name + kValuesSuffix, DType::kF32, values.shape, CopyOf(file_, values)});
    return {};
  }

  const TensorFile& file_;
  std::vector<SavedTable> tables_;
  std::vector<TensorSource> tensors_;
  ShardFile shard_{.name = ShardFileName(0)};
};

}  // namespace

Result<Checkpoint> Import(Disk& disk, const std::string& path, const std::string& folder) {
  const auto file = TensorFile::Open(disk, path);
  GW_RETURN_IF_ERROR(file);
  if (file->tensors.empty()) return Fail(Code::kInvalidArgument, path, " holds no tensors");
  ImportPlan plan(*file);
  for (const auto& [name, tensor] : file->tensors) GW_RETURN_IF_ERROR(plan.Add(name, tensor));
  return std::move(plan).Commit(disk, folder);
}

}  // namespace gradwire::checkpoint
