#pragma once

#include <memory>

#include "reshard/bundle.h"

namespace unisono::impl {

// Between two arrays on one GPU. The taker makes it.
struct DirectCopy {
  Box box;
  const Claim* holder;
  const Claim* taker;
};

// One rank's part of a resharding.
struct ReshardPlan {
  std::vector<std::unique_ptr<Bundle>> bundles;
  // In one order for all ranks. So the earliest piece that is unfinished anywhere has been begun by all whom it
  // concerns, and no bound on the pieces in flight can cause a deadlock.
  std::vector<Piece> pieces;
  // What this rank wants in several places comes once, and is copied to the others afterwards.
  std::vector<Piece> repeats;
  size_t pieces_of_all_ranks = 0;
  std::vector<DirectCopy> direct;  // From and to this rank. They point into the tensors.
  bool ranks_read_each_other = false;
};

struct OwnShards {
  int rank;
  std::span<const unisono_shard> have;
  std::span<const unisono_shard> want;
  StridedCopier* copier;  // For those on the GPU.
};

// It is pure, so the ranks agree without a word. `host_of` gives each rank the lowest rank of its host, and `gpu_of`
// the same for the GPU of one that has shards there.
ReshardPlan plan_resharding(const Tensors& tensors, std::span<const int> host_of, std::span<const int> gpu_of,
                            const OwnShards& own);

}  // namespace unisono::impl
