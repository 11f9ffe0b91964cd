// What the host tells a kernel. One kernel reads every rank's input and writes every rank's output.
#pragma once

#include <cstddef>
#include <cstdint>

namespace unisono::impl {

inline constexpr int kMostGpuRanks = 64;
inline constexpr int kThreadsPerBlock = 512;
inline constexpr int kBlocksPerMultiprocessor = 2;
inline constexpr int kVectorBytes = 16;
inline constexpr int kKernelLanes = 16384;

// A buffer is a row of blocks, `stride` bytes apart.
struct DeviceBuffer {
  uint64_t address;
  uint64_t stride;
};

// What one rank has for another, where lengths vary.
struct DeviceTransfer {
  uint64_t from;
  uint64_t to;
  uint64_t bytes;
};

enum class Pattern : uint32_t {
  all_reduce,       // The reduction of all inputs goes to all outputs that are not null.
  reduce_scatter,   // Task t: the reduction of everyone's block t goes to rank t.
  broadcast,        // The root's input goes to all other outputs.
  all_gather,       // Task t: rank t's input goes to everyone's block t.
  all_to_all,       // Task t: one pair of ranks trade blocks.
  copies,           // Task t: input t goes to output t. Its stride is its length.
  scan,             // Rank r gets the reduction of the inputs up to its own,
  exscan,           // or up to the one before.
  reduce_scatterv,  // The rest go by a table's transfers. Task t: all for rank t are reduced.
  trades,           // Task t: the two between one pair of ranks.
  trades_with_root,
};

// In host memory, for each rank that launches kernels.
struct KernelStatus {
  uint32_t is_running;  // Only a kernel that may take long says so.
  uint32_t was_cancelled;
  uint32_t latest_call;
};

// The part of the arguments that depends on other ranks' buffers.
struct Operands {
  uint64_t alignment;  // The largest power of two up to kVectorBytes that divides all addresses and strides.
  uint64_t bytes;      // Of each block.
  uint64_t counter;    // The address, if any, at which the kernel's end writes
  uint64_t count;      // this.
};

// A kernel that is enqueued before the other ranks' buffers are known finds them in host memory: Operands, the inputs,
// the outputs, each rank's factor if it scales, and the transfers by sender and receiver if it goes by them.
struct TableLayout {
  constexpr TableLayout(uint32_t ranks, bool has_factors, Pattern pattern)
      : outputs(inputs + ranks * sizeof(DeviceBuffer)),
        factors(outputs + ranks * sizeof(DeviceBuffer)),
        transfers(factors + (has_factors ? ranks * 16 : 0)),
        end(transfers + (pattern >= Pattern::reduce_scatterv ? size_t{ranks} * ranks * sizeof(DeviceTransfer) : 0)) {}

  uint32_t inputs = sizeof(Operands);
  uint32_t outputs;
  uint32_t factors;
  uint32_t transfers;
  uint32_t end;
};

// All but the buffers.
struct KernelTerms : Operands {
  Pattern pattern;
  int ranks;
  int root;
  int divisor;
  uint64_t cancelled;  // The address, if any, of a word that turns nonzero when the buffers must be left alone.
  uint64_t status;     // Of a KernelStatus, if any.
  uint32_t call;       // For that.
  uint32_t lane;       // Kernels that may run at the same time need different ones.
  uint64_t table;
  uint64_t table_copy;  // Room for it in device memory. The lane has enough for one copy.
  bool may_take_long;
  bool scales_each;  // A product kernel adds the inputs up, each times its factor in the table.
  // For the steps of a plan:
  bool wide_output;
  bool scaled;           // A product takes `factor` as its last operand.
  uint64_t wide_inputs;  // A bit for each that holds partial results.
  uint64_t factor[2];    // NOLINT(modernize-avoid-c-arrays)
};

// The grid's y index is the task.
struct KernelArguments : KernelTerms {
  DeviceBuffer in[kMostGpuRanks];   // NOLINT(modernize-avoid-c-arrays): indexed on the device.
  DeviceBuffer out[kMostGpuRanks];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace unisono::impl
