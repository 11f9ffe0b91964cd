// What the host tells a kernel. One kernel reads every rank's input and writes every rank's output.
#pragma once

#include <cstdint>

namespace unisono::impl {

inline constexpr int kMostGpuRanks = 64;
inline constexpr int kThreadsPerBlock = 512;
inline constexpr int kBlocksPerMultiprocessor = 2;
inline constexpr int kVectorBytes = 16;

// A buffer is a row of blocks, `stride` bytes apart.
struct DeviceBuffer {
  uint64_t address;
  uint64_t stride;
};

enum class Pattern : uint32_t {
  all_reduce,      // The reduction of all inputs goes to all outputs that are not null.
  reduce_scatter,  // Task t: the reduction of everyone's block t goes to rank t.
  broadcast,       // The root's input goes to all other outputs.
  all_gather,      // Task t: rank t's input goes to everyone's block t.
  all_to_all,      // Task t: one pair of ranks trade blocks.
  copies,          // Task t: input t goes to output t. Its stride is its length.
};

// The grid's y index is the task.
struct KernelArguments {
  Pattern pattern;
  int ranks;
  int root;
  int divisor;
  uint32_t alignment;  // The largest power of two up to kVectorBytes that divides all addresses and strides.
  uint64_t bytes;      // Of each block.
  uint64_t cancelled;  // The address, if any, of a word that turns nonzero when the buffers must be left alone.
  // For the steps of a plan:
  uint64_t wide_inputs;  // A bit for each that holds partial results.
  bool wide_output;
  bool scaled;                      // A product takes `factor` as its last operand.
  uint64_t factor[2];               // NOLINT(modernize-avoid-c-arrays)
  DeviceBuffer in[kMostGpuRanks];   // NOLINT(modernize-avoid-c-arrays): indexed on the device.
  DeviceBuffer out[kMostGpuRanks];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace unisono::impl
