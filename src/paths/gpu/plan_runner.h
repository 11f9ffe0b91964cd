#pragma once

#include <map>
#include "cuda/kernels/kernels.h"
#include "cuda/nccl/nccl.h"
#include "paths/gpu/gpu.h"
#include "paths/gpu/layout.h"
#include "paths/gpu/party.h"
#include "plans/model.h"

namespace unisono::impl {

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
    const Kernels* kernels;
    CUdeviceptr scratch;
    KernelTerms terms;
    Nccl& nccl;
    NcclComm* comm;
    CUstream stream;
  };

  explicit PlanRunner(const GpuLayout& layout) : layout_(layout) {}

  [[nodiscard]] size_t scratch_bytes() const { return layout_.gpu_of.size() == 1 ? kMiB : 16 * kMiB; }
  // Every rank calls this first.
  void prepare(const Call& call, const PlannedAlgorithm& algorithm, const Domains& domains);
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
  struct RemoteTransfer {
    Operand operand;
    int gpu;
    bool sends;
  };
  class Piece;

  Steps transfer(const Call& call, const Tools& tools);
  const std::vector<Round>& rounds_for(std::span<const Party> parties);

  const GpuLayout& layout_;
  const Domains* domains_ = nullptr;
  using Key = std::tuple<const PlannedAlgorithm*, int, bool>;  // With the root, and whether it is scaled.
  Key key_;
  Shape shape_;
  std::vector<RemoteTransfer> transfers_;  // For the next call of NCCL.
  std::map<Key, Shape> shapes_;
  std::map<std::pair<Key, uint64_t>, std::vector<Round>> rounds_;  // Also by which parties work in place.
};

// For one rank on each GPU: a call with Method::nccl_collective or Method::nccl_gathered.
Steps run_in_one_nccl_call(const Call& call, Method method, std::array<CUdeviceptr, 2> buffers, int ranks,
                           PlanRunner::Tools tools);

}  // namespace unisono::impl
