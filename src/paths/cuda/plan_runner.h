#pragma once

#include <map>
#include "engine/geometry.h"
#include "paths/cuda/clusters.h"
#include "paths/cuda/gpu.h"
#include "paths/cuda/launcher.h"
#include "paths/cuda/nccl.h"
#include "schedule/model.h"

namespace unisono::impl {

// A rank's call, as its leader sees it.
struct Party {
  // Where the window of `slice` that begins at element `first` lies. A relay holds `piece` elements of each block.
  [[nodiscard]] CUdeviceptr address(const Slice& slice, size_t first, size_t piece) const;

  Call call{Arguments{}};         // With the leader's addresses.
  std::array<bool, 2> relayed{};  // Input, output.
  std::array<std::byte, 16> factor{};
  std::vector<size_t> arrays;
  Geometry geometry;
};

// Runs the plans of all ranks of a cluster on their leader's stream, a piece at a time. Local steps become kernels, and
// so do transfers inside the cluster. The others go through NCCL, which then only moves bytes, so the order holds.
class PlanRunner {
 public:
  // The same on all ranks.
  struct Shape {
    int blocks = 1;
    int most_slots = 0;
    size_t piece = 0;  // Elements of each block.
  };

  struct Tools {
    const Launcher& launcher;
    CUdeviceptr scratch;
    CUdeviceptr cancelled;
    Nccl& nccl;
    NcclComm* comm;
    CUstream stream;
  };

  PlanRunner(const Clusters& clusters, const Tuning& tuning, int rank);

  [[nodiscard]] size_t scratch_bytes() const { return clusters_.index_of.size() == 1 ? kMiB : 16 * kMiB; }
  // Every rank calls this first. It is collective the first time that an algorithm is used.
  Steps prepare(const Call& call, const HostGather& gather);
  [[nodiscard]] const Shape& shape() const { return shape_; }
  // The leader runs the elements from `first` up to `end` of every block.
  Steps run(std::span<const Party> parties, size_t piece, size_t first, size_t end, Tools tools);

 private:
  struct End {
    int party;  // Negative in another cluster.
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
  struct Region {
    CUdeviceptr address;
    size_t items;
    size_t bytes;
  };
  class Piece;

  const std::vector<Round>& rounds_for(std::span<const Party> parties);

  const Clusters& clusters_;
  const Tuning& tuning_;
  int rank_;
  Topology topology_;
  Chooser chooser_{topology_};
  using Key = std::tuple<const PlannedAlgorithm*, int, bool>;  // With the root, and whether it is scaled.
  Key key_;
  Shape shape_;
  std::map<Key, Shape> shapes_;
  std::map<std::pair<Key, uint64_t>, std::vector<Round>> rounds_;  // Also by which parties work in place.
};

}  // namespace unisono::impl
