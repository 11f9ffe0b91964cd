// The one check that every path passes: a call's output equals the scalar reference, and nothing else is written.
#pragma once

#include <memory>

#include "support/job.h"
#include "support/reference.h"

namespace unisono::testing {

enum class Kind {
  all_reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  broadcast,
  barrier,
  reduce,
  gather,
  scatter,
  scan,
  exscan,
  fan_in,
  fan_out,
  gatherv,
  scatterv,
  all_gatherv,
  reduce_scatterv,
  all_to_allv,
};
inline constexpr int kKindCount = int(Kind::all_to_allv) + 1;
constexpr std::array<Kind, kKindCount> all_kinds() {
  std::array<Kind, kKindCount> kinds{};
  for (int kind = 0; kind < kKindCount; ++kind) kinds[kind] = Kind(kind);
  return kinds;
}
inline constexpr std::array kBasicKinds{Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather,
                                        Kind::all_to_all, Kind::broadcast,      Kind::barrier};

// The same on all ranks. From `seed`, each rank draws its values, its offsets, and whether it works in place.
struct Scenario {
  Kind kind = Kind::all_reduce;
  size_t count = 0;  // Where lengths vary, the most.
  unisono_type type = UNISONO_FLOAT32;
  unisono_op op = UNISONO_SUM;
  int root = 0;
  uint64_t seed = 0;
  bool aligned = false;
};

// Host memory, unless a subclass knows another.
class Buffers {
 public:
  virtual ~Buffers() = default;
  virtual std::shared_ptr<std::byte> allocate(size_t bytes);
  // Ordered with the calls; complete after synchronize().
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes);
  virtual void synchronize() {}
  virtual void allow_writes(std::span<std::byte> /*memory*/, bool /*allowed*/) {}
  [[nodiscard]] virtual bool is_host_memory() const { return true; }
  [[nodiscard]] virtual bool takes_requests() const { return true; }
  virtual unisono_options options() { return {.size = sizeof(unisono_options)}; }
};

void expect_conforms(Communicator& world, const Scenario& scenario, Buffers& buffers);
void expect_conforms(Communicator& world, const Scenario& scenario);

// A call in host memory that is made at one time and checked at another. It owns its buffers.
struct CheckedCall {
  std::function<unisono_status(const unisono_options* options)> make;
  std::function<void()> verify;  // Also restores the buffers, so that the call can run again.
};
CheckedCall prepare_call(Communicator& world, const Scenario& scenario);

// Sizes are spread evenly over the powers of two up to `most_bytes` of a rank's larger buffer.
Scenario draw_scenario(Kind kind, int ranks, size_t most_bytes, Random& random);
void expect_random_calls_conform(Communicator& world, int calls, size_t most_bytes, Buffers& buffers,
                                 uint64_t seed = 0);
void expect_random_calls_conform(Communicator& world, int calls, size_t most_bytes, uint64_t seed = 0);

}  // namespace unisono::testing
