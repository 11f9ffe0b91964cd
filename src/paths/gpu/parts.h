#pragma once

#include "paths/gpu/ahead/bounce.h"
#include "paths/gpu/resources.h"

namespace unisono::impl {

// Reductions over parts. Kernels fold each rank's subtrees, and ordinary collectives bring those together.
//
// If the ranks' subtrees are to each other as the ranks are, that is one reduction. Otherwise each rank collects one
// block of every subtree, joins them, and hands the result round.
class GpuParts {
 public:
  explicit GpuParts(GpuResources& resources) : resources_(resources) {}

  // As Gpu's, and in the call's context.
  Steps run(const Call& call, const Division& division, GpuStep step);
  // Any thread may call these.
  void trim();
  [[nodiscard]] size_t device_bytes() { return memory_.bytes(); }

 private:
  class Reduction;

  GpuResources& resources_;
  Bounce memory_;
  std::mutex mutex_;
  std::shared_ptr<ExportableMemory> in_use_;
  std::shared_ptr<Event> last_use_;
};

}  // namespace unisono::impl
