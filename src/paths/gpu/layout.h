#pragma once

#include <span>
#include "cuda/driver/driver.h"
#include "membership/roster.h"

namespace unisono::impl {

// A GPU, as NCCL tells them apart.
struct GpuCard {
  explicit GpuCard(const CUuuid& device = {});

  CUuuid uuid;
  uint64_t nccl_host;  // From NCCL_HOSTID.
};

// Whether kernels of one rank can serve the other.
bool can_share(const Roster& roster, const Settings& settings, int a, const GpuCard& of_a, int b, const GpuCard& of_b);
// NCCL refuses two ranks on what it takes for one GPU.
bool collide_in_nccl(const Roster& roster, int a, const GpuCard& of_a, int b, const GpuCard& of_b);

// Which ranks share which GPU. The lowest rank of each leads: it runs the kernels, and speaks NCCL.
struct GpuLayout {
  GpuLayout(const Roster& roster, const Settings& settings, std::span<const GpuCard> cards);

  [[nodiscard]] int count() const { return int(leaders.size()); }

  std::vector<int> gpu_of;  // By rank. It is also the leader's rank in NCCL.
  std::vector<int> leaders;
  std::vector<int> mates;  // The ranks on this one's GPU, ascending.
  int largest = 1;
  std::string obstacle;  // Why the GPU paths cannot serve these ranks, if so.
};

}  // namespace unisono::impl
