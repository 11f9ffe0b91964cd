// What each rank has and wants, as all ranks learn it.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"

namespace unisono::impl {

inline constexpr int kMostDimensions = 64;

// The elements of a tensor from `corner` on.
struct Box {
  std::vector<size_t> corner;
  std::vector<size_t> shape;

  [[nodiscard]] size_t end(size_t axis) const { return corner[axis] + shape[axis]; }
  [[nodiscard]] size_t count() const;
  // "[0:4, 8:16]"
  [[nodiscard]] std::string describe() const;
};

// One shard of one rank.
struct Claim {
  int rank;
  size_t index;  // In that rank's list of what it has, or of what it wants.
  bool is_wanted;
  unisono_type type;
  Box box;
  bool is_on_gpu = false;
  bool is_private = false;           // Other processes cannot map it.
  std::vector<ptrdiff_t> strides{};  // Only of what is had on a GPU.
};

struct Tensor {
  std::vector<size_t> shape;
  std::vector<Claim> claims;  // By rank.
};

using Tensors = std::map<std::string, Tensor>;

// These two are for a shard that is well formed. An empty one is nowhere.
bool is_on_gpu(const unisono_shard& shard);
std::vector<ptrdiff_t> strides_of(const unisono_shard& shard);

// Throws if a shard is malformed in itself.
std::string pack_shards(std::span<const unisono_shard> have, std::span<const unisono_shard> want);

// From each rank's packed shards. Throws if the shapes or types of a tensor disagree.
Tensors collect_tensors(std::span<const std::string> packed);

}  // namespace unisono::impl
