#include "reshard/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "base/bytes.h"
#include "base/text.h"
#include "paths/gpu/gpu.h"

namespace unisono::impl {
namespace {

struct ShardHeader {
  uint64_t name_length;
  uint64_t index;
  uint8_t is_wanted;
  uint8_t is_on_gpu;
  uint16_t dimensions;
  unisono_type type;
};

struct ShardAxis {
  uint64_t whole;
  uint64_t corner;
  uint64_t length;
};

ShardAxis axis_of(const unisono_shard& shard, int axis) {
  return {(shard.whole_shape != nullptr ? shard.whole_shape : shard.shape)[axis],
          shard.corner != nullptr ? shard.corner[axis] : 0, shard.shape[axis]};
}

template <class... Args>
[[noreturn]] void reject_shard(const unisono_shard& shard, fmt::format_string<const Args&...> format,
                               const Args&... args) {
  fail(UNISONO_INVALID_ARGUMENT, "a shard of {} {}", quote(shard.name), fmt::format(format, args...));
}

void validate_memory(const unisono_shard& shard, bool is_wanted) {
  const std::span shape(shard.shape, shard.dimensions);
  if (std::ranges::count(shape, 0) != 0) return;
  auto bytes = ptrdiff_t(kTypes[shard.type].size);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (__builtin_mul_overflow(bytes, shape[axis], &bytes)) reject_shard(shard, "has more elements than memory holds");
    if (is_wanted && shard.strides != nullptr && shard.strides[axis] == 0 && shape[axis] > 1)
      reject_shard(shard, "is to be written, but has a stride of 0 on axis {}", axis);
  }
  if (shard.data == nullptr) reject_shard(shard, "has null for its data");
  if (uintptr_t(shard.data) % kTypes[shard.type].alignment != 0)
    reject_shard(shard, "is not aligned for {}", kTypes[shard.type].name);
}

void validate_shard(const unisono_shard& shard, bool is_wanted) {
  if (shard.name == nullptr) fail(UNISONO_INVALID_ARGUMENT, "a shard has null for its name");
  if (!is_type(shard.type)) reject_shard(shard, "has {} for its type, which is not a type", int(shard.type));
  if (shard.dimensions < 0 || shard.dimensions > kMostDimensions)
    reject_shard(shard, "has {} dimensions, but may have 0 to {}", shard.dimensions, kMostDimensions);
  if (shard.dimensions != 0 && shard.shape == nullptr) reject_shard(shard, "has null for its shape");
  for (int axis = 0; axis < shard.dimensions; ++axis) {
    const auto [whole, corner, length] = axis_of(shard, axis);
    if (corner > whole || length > whole - corner) {
      reject_shard(shard, "has {} elements from {} on along axis {}, where the whole tensor has {}", length, corner,
                   axis, whole);
    }
  }
  validate_memory(shard, is_wanted);
}

const char* verb_for(const Claim& claim) { return claim.is_wanted ? "wants" : "has"; }

bool can_become(unisono_type had, unisono_type wanted) {
  return had == wanted || (had == UNISONO_FLOAT32 && (wanted == UNISONO_BFLOAT16 || wanted == UNISONO_FLOAT16));
}

void require_fitting_types(const std::string& name, const Tensor& tensor) {
  const auto holder = std::ranges::find(tensor.claims, false, &Claim::is_wanted);
  if (holder == tensor.claims.end()) return;
  for (const Claim& claim : tensor.claims) {
    if (claim.is_wanted ? can_become(holder->type, claim.type) : holder->type == claim.type) continue;
    fail(UNISONO_INVALID_ARGUMENT, "rank {} has {} as {}, but rank {} {} it as {}{}", holder->rank, quote(name),
         kTypes[holder->type].name, claim.rank, verb_for(claim), kTypes[claim.type].name,
         claim.is_wanted ? ". Only float32 is cast, to bfloat16 or float16." : "");
  }
}

void collect_shard(Reader& reader, int rank, Tensors& tensors) {
  const auto header = reader.take<ShardHeader>();
  const std::string name(reader.take(header.name_length));
  Claim claim{rank, header.index, header.is_wanted != 0, header.type, {}, header.is_on_gpu != 0};
  std::vector<size_t> whole_shape;
  for (int index = 0; index < header.dimensions; ++index) {
    const auto axis = reader.take<ShardAxis>();
    whole_shape.push_back(axis.whole);
    claim.box.corner.push_back(axis.corner);
    claim.box.shape.push_back(axis.length);
  }
  for (int index = 0; claim.is_on_gpu && !claim.is_wanted && index < header.dimensions; ++index)
    claim.strides.push_back(reader.take<ptrdiff_t>());
  Tensor& tensor = tensors.try_emplace(name, Tensor{whole_shape, {}}).first->second;
  if (tensor.shape != whole_shape) {
    const Claim& first = tensor.claims.front();
    fail(UNISONO_INVALID_ARGUMENT, "rank {} {} {} with a whole shape of {}, but rank {} {} it with {}", first.rank,
         verb_for(first), quote(name), tensor.shape, rank, verb_for(claim), whole_shape);
  }
  tensor.claims.push_back(std::move(claim));
}

}  // namespace

size_t Box::count() const { return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies()); }

std::string Box::describe() const {
  std::vector<std::string> ranges(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) ranges[axis] = fmt::format("{}:{}", corner[axis], end(axis));
  return fmt::format("[{}]", fmt::join(ranges, ", "));
}

bool is_on_gpu(const unisono_shard& shard) {
  return cuda_is_loaded() && std::ranges::count(std::span(shard.shape, shard.dimensions), 0) == 0 &&
         is_gpu_memory(shard.data);
}

std::vector<ptrdiff_t> strides_of(const unisono_shard& shard) {
  if (shard.strides != nullptr) return {shard.strides, shard.strides + shard.dimensions};
  std::vector<ptrdiff_t> strides(shard.dimensions, 1);
  for (int axis = shard.dimensions - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * ptrdiff_t(shard.shape[axis]);
  return strides;
}

std::string pack_shards(std::span<const unisono_shard> have, std::span<const unisono_shard> want) {
  std::string packed;
  for (const bool is_wanted : {false, true}) {
    for (uint64_t index = 0; const unisono_shard& shard : is_wanted ? want : have) {
      validate_shard(shard, is_wanted);
      const std::string_view name = shard.name;
      const bool on_gpu = is_on_gpu(shard);
      packed += pack(ShardHeader{name.size(), index++, uint8_t{is_wanted}, uint8_t{on_gpu}, uint16_t(shard.dimensions),
                                 shard.type});
      packed += name;
      for (int axis = 0; axis < shard.dimensions; ++axis) packed += bytes_of(axis_of(shard, axis));
      if (!on_gpu || is_wanted) continue;
      for (const ptrdiff_t stride : strides_of(shard)) packed += bytes_of(stride);
    }
  }
  return packed;
}

Tensors collect_tensors(std::span<const std::string> packed) {
  Tensors tensors;
  for (int rank = 0; rank < std::ssize(packed); ++rank) {
    for (Reader reader(packed[rank]); !reader.rest().empty();) collect_shard(reader, rank, tensors);
  }
  for (const auto& [name, tensor] : tensors) require_fitting_types(name, tensor);
  return tensors;
}

}  // namespace unisono::impl
