#pragma once

#include <memory>

#include "transport/doorbells.h"

namespace unisono::impl {

// A ring in shared memory for each lane and each ordered pair of a host's ranks, and the slots that a pair trades. Only
// the pages in use take up memory.
class Rings {
 public:
  static size_t bytes_for(int local_ranks);
  Rings(std::byte* memory, int local_ranks, int own_local_rank, const Doorbells& doorbells)
      : memory_(memory), local_ranks_(local_ranks), own_(own_local_rank), doorbells_(doorbells) {}

  [[nodiscard]] std::unique_ptr<Link> open(int local_rank, Lane lane) const;

 private:
  std::byte* memory_;
  int local_ranks_;
  int own_;
  const Doorbells& doorbells_;
};

}  // namespace unisono::impl
