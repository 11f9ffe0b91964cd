#pragma once

#include <memory>
#include <optional>

#include "plans/model.h"

namespace unisono::impl {

inline constexpr int kMostGpuKernelSources = 64;

// Where the ranks of a communicator are, as a tree. Hosts hold NUMA nodes, which hold shared caches; and hosts hold
// GPUs. Each level lists the ranks that share one of its parts.
class Topology {
 public:
  // A negative part means that the rank is not confined to one. Its host then counts as undivided at that level.
  struct Place {
    int host = 0;
    int numa_node = -1;
    int cache = -1;
  };

  struct Closeness {
    bool one_process = false;
    bool one_network = false;  // Nothing passes a wire, even between ranks that share no memory.
  };

  // `network` has the rate of the slowest host, and the latency of the farthest.
  Topology(std::span<const Place> places, Closeness closeness, const Machine& network = {});
  // Ranks with equal labels share a GPU. A rank's is known only after its first call there.
  [[nodiscard]] Topology with_gpus(std::span<const int> labels) const;

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool is_one_host() const { return is_one_host_; }
  [[nodiscard]] bool is_one_process() const { return closeness_.one_process; }
  [[nodiscard]] bool is_one_network() const { return closeness_.one_network; }

  [[nodiscard]] const Domains& hosts() const { return host_plans_->domains(); }
  [[nodiscard]] size_t smallest_host() const { return smallest_host_; }
  [[nodiscard]] size_t largest_host() const { return largest_host_; }
  // Of the reduction order, and all of one height.
  [[nodiscard]] bool hosts_are_subtrees() const { return hosts_are_subtrees_; }
  [[nodiscard]] const Domains& numa_nodes() const { return numa_nodes_; }
  [[nodiscard]] const Domains& caches() const { return caches_; }
  [[nodiscard]] const std::optional<Domains>& gpus() const { return gpus_; }

  // The other ranks of this one's host: those that share its cache, then its NUMA node, then the rest. Within each
  // kind, neighbours begin with different ranks, so that they do not all read from one at the same time.
  [[nodiscard]] std::vector<int> nearest_first(int rank) const;

  // The best plans for host memory, and for GPUs.
  [[nodiscard]] const Chooser& host_plans() const { return *host_plans_; }
  [[nodiscard]] const Chooser& gpu_plans() const { return *gpu_plans_; }

 private:
  int size_;
  Closeness closeness_;
  std::shared_ptr<const Chooser> host_plans_;
  bool is_one_host_;
  size_t smallest_host_ = SIZE_MAX;  // Both count ranks.
  size_t largest_host_ = 0;
  bool hosts_are_subtrees_;
  Domains numa_nodes_;
  Domains caches_;
  std::optional<Domains> gpus_;
  std::shared_ptr<const Chooser> gpu_plans_;
};

}  // namespace unisono::impl
