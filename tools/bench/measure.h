#pragma once

#include <array>
#include <unisono/unisono.hpp>

#include "bench/collective.h"
#include "bench/device.h"

namespace unisono::tools {

// A call that does not block is waited for at once.
enum class Calls { blocking, nonblocking, persistent };
inline constexpr std::array kCallsNames{"blocking", "nonblocking", "persistent"};

struct Workload {
  const Collective* collective = nullptr;
  size_t bytes = 0;  // Of a rank's larger buffer, before rounding down to whole blocks.
  unisono_type type = UNISONO_FLOAT32;
  unisono_op op = UNISONO_SUM;
  int root = 0;
  int iterations = 0;  // Zero: as many as fill a short round.
  bool compute = false;
  Calls calls = Calls::blocking;
};

struct Timing {
  double microseconds;
  uint64_t wrong;  // Elements, on all ranks together.
};

struct Measurement {
  Workload workload;
  size_t bytes;
  size_t count;
  Timing out_of_place;
  Timing in_place;
};

// Collective. A time is the median over five rounds of the slowest rank's mean.
Measurement measure(Communicator& world, Device& device, const Workload& workload);

// Collective. The bytes per second that a large copy reads and writes, on rank 0 while the others wait.
double measure_copy_rate(Communicator& world, Device& device);

}  // namespace unisono::tools
