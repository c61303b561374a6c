#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/exchange.h"
#include "checkpoint/folder.h"
#include "checkpoint/json.h"
#include "checkpoint/shard_layout.h"
#include "store/floats.h"

namespace gradwire::checkpoint {
namespace {

template <typename... Parts>
Status CannotImport(const TensorFile& file, const std::string& tensor, const Parts&... parts) {
  return Fail(Code::kInvalidArgument, file.path, ": tensor ", Quote(tensor), " ", parts...);
}

template <typename From, typename To>
std::vector<To> Converted(std::span<const std::byte> bytes) {
  std::vector<To> out(bytes.size() / sizeof(From));
  for (size_t i = 0; i < out.size(); ++i) {
    From value{};
    std::memcpy(&value, &bytes[i * sizeof(value)], sizeof(value));
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an I8 key is a number, and keeps its sign.
    out[i] = static_cast<To>(value);
  }
  return out;
}

std::vector<float> ToFloats(DType dtype, std::span<const std::byte> bytes) {
  if (dtype == DType::kF64) return Converted<double, float>(bytes);
  if (dtype == DType::kF32) return Converted<float, float>(bytes);
  std::vector<float> floats(bytes.size() / SizeOf(dtype));
  store::Decode(dtype == DType::kF16 ? WireType::kFloat16 : WireType::kBFloat16, bytes, floats);
  return floats;
}

// A negative key of any width gets the bits of the same I64.
std::vector<uint64_t> ToKeys(DType dtype, std::span<const std::byte> bytes) {
  if (dtype == DType::kI32) return Converted<int32_t, uint64_t>(bytes);
  if (dtype == DType::kU32) return Converted<uint32_t, uint64_t>(bytes);
  if (dtype == DType::kI16) return Converted<int16_t, uint64_t>(bytes);
  if (dtype == DType::kU16) return Converted<uint16_t, uint64_t>(bytes);
  if (dtype == DType::kI8) return Converted<int8_t, uint64_t>(bytes);
  if (dtype == DType::kU8) return Converted<uint8_t, uint64_t>(bytes);
  return Converted<uint64_t, uint64_t>(bytes);
}

// Gives `visit` the tensor in pieces, each as `convert` makes it.
template <typename Convert, typename Visit>
Status ForEachPiece(const TensorFile& file, const Tensor& tensor, Convert convert, Visit visit) {
  return Stream(
      *file.file, tensor.offset, tensor.count * SizeOf(tensor.dtype),
      [&](std::span<const std::byte> bytes) { return visit(convert(tensor.dtype, bytes)); });
}

template <typename Convert>
auto CopyOf(const TensorFile& file, const Tensor& tensor, Convert convert) {
  return [&file, &tensor, convert](const Sink& sink) {
    return ForEachPiece(file, tensor, convert,
                        [&](const auto& piece) { return sink(std::as_bytes(std::span(piece))); });
  };
}

// Writes the keys 0 to count - 1.
auto CountingKeys(uint64_t count) {
  return [count](const Sink& sink) {
    std::vector<uint64_t> keys;
    for (uint64_t first = 0; first < count; first += keys.size()) {
      keys.resize(std::min<uint64_t>(count - first, limits::kChunkBytes / sizeof(uint64_t)));
      std::iota(keys.begin(), keys.end(), first);
      GW_RETURN_IF_ERROR(sink(std::as_bytes(std::span(keys))));
    }
    return Status();
  };
}

Status CheckKeysDiffer(const TensorFile& file, const std::string& name, const Tensor& tensor) {
  std::vector<uint64_t> keys;
  keys.reserve(tensor.count);
  GW_RETURN_IF_ERROR(ForEachPiece(file, tensor, ToKeys, [&](const std::vector<uint64_t>& piece) {
    keys.insert(keys.end(), piece.begin(), piece.end());
    return Status();
  }));
  std::ranges::sort(keys);
  const auto repeated = std::ranges::adjacent_find(keys);
  if (repeated == keys.end()) return {};
  const bool as_is = tensor.dtype == DType::kU64;
  const std::string key = as_is ? StrCat(*repeated) : StrCat(static_cast<int64_t>(*repeated));
  return CannotImport(file, name, "repeats the key ", key, "; keep one row for each key");
}

Status CheckValuesFinite(const TensorFile& file, const std::string& name, const Tensor& tensor) {
  uint64_t done = 0;
  return ForEachPiece(file, tensor, ToFloats, [&](const std::vector<float>& piece) {
    if (const auto bad = store::FindNonFinite(piece)) {
      const uint64_t width = tensor.shape.empty() ? 1 : tensor.count / tensor.shape.front();
      return CannotImport(file, name, "has a value in row ", (done + *bad) / width, " that is ",
                          piece[*bad], " as F32; values must be finite and within 3.4e38");
    }
    done += piece.size();
    return Status();
  });
}

// The one shard file of an imported checkpoint, and what its manifest says.
class ImportPlan {
 public:
  explicit ImportPlan(const TensorFile& file) : file_(file) {}

  Status Add(const std::string& name, const Tensor& tensor) {
    const size_t dot = std::min(name.rfind('.'), name.size());
    const std::string stem = name.substr(0, dot);
    if (name.substr(dot) == kKeysSuffix) {
      if (file_.Find(stem + kValuesSuffix) != nullptr) return {};
      if (!IsFloat(tensor.dtype)) {
        return CannotImport(file_, name, "has no ", Quote(stem + kValuesSuffix), " beside it");
      }
    }
    if (!IsFloat(tensor.dtype)) {
      return CannotImport(
          file_, name,
          "holds integers, and values take F32, F64, F16 or BF16; convert it, leave it out, or "
          "name it TABLE.keys if it holds the keys of TABLE.values");
    }
    const bool suffixed = name.substr(dot) == kValuesSuffix;
    const std::string& table = suffixed ? stem : name;
    if (shard_.rows.contains(table)) {
      return CannotImport(file_, name, "and ", Quote(table), " are the same table; rename one");
    }
    const Tensor* keys = suffixed ? file_.Find(table + kKeysSuffix) : nullptr;
    const auto kind = file_.metadata.find(table + kKindSuffix);
    const bool said_dense = kind != file_.metadata.end() && kind->second == "dense";
    const bool sparse = keys != nullptr || (tensor.shape.size() == 2 && !said_dense);
    GW_RETURN_IF_ERROR(sparse ? AddSparseTable(table, keys, name, tensor)
                              : AddDenseTable(table, tensor));
    return CheckValuesFinite(file_, name, tensor);
  }

  Result<Checkpoint> Commit(Disk& disk, const std::string& folder) && {
    return WriteCheckpoint(disk, folder, {.tables = std::move(tables_)},
                           [&](Checkpoint& checkpoint) { return Write(disk, checkpoint); });
  }

 private:
  Status Write(Disk& disk, Checkpoint& checkpoint) {
    GW_ASSIGN(const auto digest,
              WriteTensors(disk, checkpoint.PathOf(shard_), std::move(tensors_)));
    shard_.bytes = digest.bytes;
    shard_.checksum = digest.checksum;
    checkpoint.manifest.shards.push_back(std::move(shard_));
    return {};
  }

  // An export's metadata says what the keys that it lacks are to read as.
  Result<store::Spec> WithInitializer(const store::Spec& spec) const {
    GW_RETURN_IF_ERROR(spec.Validate());
    const auto text = file_.metadata.find(spec.name + kInitSuffix);
    if (text == file_.metadata.end()) return spec;
    auto init = ParseJson(text->second);
    if (!init.ok() || !init->is_object() || !init->contains("seed"))
      return Fail(Code::kInvalidArgument, "the metadata ", Quote(text->first), " is malformed");
    Json json = Json::parse(spec.ToJson());
    json["seed"] = init->at("seed");
    init->erase("seed");
    json["init"] = *init;
    return store::Spec::FromJson(json.dump());
  }

  Status AddSpec(const store::Spec& plain) {
    GW_ASSIGN(auto spec, WithContext(WithInitializer(plain), file_.path));
    tables_.push_back({.spec = std::move(spec), .values_only = true});
    return {};
  }

  // Without `keys`, `values` is a matrix, and its keys are the row numbers.
  Status AddSparseTable(const std::string& table, const Tensor* keys,
                        const std::string& values_name, const Tensor& values) {
    const std::string keys_name = table + kKeysSuffix;
    if (keys != nullptr && (IsFloat(keys->dtype) || keys->shape.size() != 1)) {
      return CannotImport(file_, keys_name, "must be integers, in one dimension");
    }
    const uint64_t rows = keys == nullptr ? values.shape.front() : keys->count;
    const uint64_t dim = values.shape.size() == 2 ? values.shape[1] : 1;
    if ((values.shape != Shape{rows, dim} && values.shape != Shape{rows}) ||
        dim > limits::kRowFloats) {
      return CannotImport(file_, values_name, "has shape [", Join(values.shape), "]; it takes [",
                          rows, ",dim]: a row for each key, of at most ", limits::kRowFloats,
                          " values");
    }
    GW_RETURN_IF_ERROR(AddSpec(store::Spec::Sparse(table, {.dim = static_cast<uint32_t>(dim)})));
    shard_.rows[table] = rows;
    if (keys == nullptr) {
      tensors_.push_back({keys_name, DType::kU64, {rows}, CountingKeys(rows)});
    } else {
      GW_RETURN_IF_ERROR(CheckKeysDiffer(file_, keys_name, *keys));
      tensors_.push_back({keys_name, DType::kU64, {rows}, CopyOf(file_, *keys, ToKeys)});
    }
    tensors_.push_back(
        {table + kValuesSuffix, DType::kF32, {rows, dim}, CopyOf(file_, values, ToFloats)});
    return {};
  }

  Status AddDenseTable(const std::string& table, const Tensor& values) {
    GW_RETURN_IF_ERROR(
        AddSpec(store::Spec::Dense(table, {.size = values.count, .shape = values.shape})));
    const uint64_t chunks = tables_.back().spec.chunks();
    shard_.rows[table] = chunks;
    tensors_.push_back({table + kKeysSuffix, DType::kU64, {chunks}, CountingKeys(chunks)});
    tensors_.push_back(
        {table + kValuesSuffix, DType::kF32, {values.count}, CopyOf(file_, values, ToFloats)});
    return {};
  }

  const TensorFile& file_;
  std::vector<SavedTable> tables_;
  std::vector<TensorSource> tensors_;
  ShardFile shard_{.name = ShardFileName(0)};
};

}  // namespace

Result<Checkpoint> Import(Disk& disk, const std::string& path, const std::string& folder) {
  GW_ASSIGN(const auto file, TensorFile::Open(disk, path));
  if (file.tensors.empty()) return Fail(Code::kInvalidArgument, path, " holds no tensors");
  ImportPlan plan(file);
  for (const auto& [name, tensor] : file.tensors) GW_RETURN_IF_ERROR(plan.Add(name, tensor));
  return std::move(plan).Commit(disk, folder);
}

}  // namespace gradwire::checkpoint
