#pragma once

#include <map>
#include "cuda/kernels/kernels.h"
#include "cuda/nccl/nccl.h"
#include "engine/geometry.h"
#include "paths/gpu/gpu.h"
#include "paths/gpu/layout.h"
#include "plans/model.h"

namespace unisono::impl {

// A rank's call, as its leader sees it.
struct Party {
  // Where the chunk of `slice` that begins at element `first` lies. A bounce buffer holds `piece` elements of each
  // block.
  [[nodiscard]] CUdeviceptr address(const Slice& slice, size_t first, size_t piece) const;

  Call call{Arguments{}};         // With the leader's addresses.
  std::array<bool, 2> bounced{};  // Input, output.
  std::array<std::byte, 16> factor{};
  std::vector<size_t> arrays;
  Geometry geometry;
};

// Runs the plans of all ranks of a GPU on their leader's stream, a piece at a time. Local steps become kernels, and
// so do transfers among them. The others go through NCCL, which then only moves bytes, so the order holds.
class PlanRunner {
 public:
  // The same on all ranks.
  struct Shape {
    int blocks = 1;
    int most_slots = 0;
    size_t piece = 0;  // Elements of each block.
  };

  struct Tools {
    const Kernels& kernels;
    CUdeviceptr scratch;
    CUdeviceptr cancelled;
    Nccl& nccl;
    NcclComm* comm;
    CUstream stream;
  };

  PlanRunner(const GpuLayout& layout, int rank) : layout_(layout), rank_(rank) {}

  [[nodiscard]] size_t scratch_bytes() const { return layout_.gpu_of.size() == 1 ? kMiB : 16 * kMiB; }
  // Every rank calls this first. It is collective the first time that an algorithm is used.
  Steps prepare(const Call& call, const PlannedAlgorithm& algorithm, const Domains& domains, const HostGather& gather);
  [[nodiscard]] const Shape& shape() const { return shape_; }
  // The leader runs the elements from `first` up to `end` of every block.
  Steps run(std::span<const Party> parties, size_t piece, size_t first, size_t end, Tools tools);

 private:
  struct End {
    int party;  // Negative on another GPU.
    int rank;
    Slice slice;
  };
  struct Move {
    End from;
    End to;
  };
  struct Round {
    std::vector<Move> moves;
    std::vector<std::pair<int, LocalStep>> steps;
  };
  struct Operand {
    CUdeviceptr address;
    size_t items;
    size_t bytes;
  };
  class Piece;

  const std::vector<Round>& rounds_for(std::span<const Party> parties);

  const GpuLayout& layout_;
  int rank_;
  const Domains* domains_ = nullptr;
  using Key = std::tuple<const PlannedAlgorithm*, int, bool>;  // With the root, and whether it is scaled.
  Key key_;
  Shape shape_;
  std::map<Key, Shape> shapes_;
  std::map<std::pair<Key, uint64_t>, std::vector<Round>> rounds_;  // Also by which parties work in place.
};

}  // namespace unisono::impl
