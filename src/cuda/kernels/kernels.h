#pragma once

#include <array>
#include <mutex>
#include <span>
#include <vector>

#include "base/call.h"
#include "cuda/driver/driver.h"
#include "cuda/kernels/arguments.h"

namespace unisono::impl {

Pattern pattern_of(Collective collective);

// Puts the buffers of `arguments`, and the rest, into `table`. The last two are empty unless the kernel needs them.
void write_table(std::byte* table, const KernelArguments& arguments, std::span<const Factor> factors = {},
                 std::span<const DeviceTransfer> transfers = {});
// The reverse, for a table without those.
void read_table(const std::byte* table, KernelArguments& arguments);

// The kernels of one context. All are loaded at once, because a later load could wait behind a blocked stream.
class Kernels : public std::enable_shared_from_this<Kernels> {
 public:
  explicit Kernels(CUdevice device);

  // The process loads them once for each context, and unloads them with their last user.
  static std::shared_ptr<const Kernels> of_current_context();

  // See KernelTerms::lane. Any thread may take one, and it goes back with its last owner.
  [[nodiscard]] std::shared_ptr<const uint32_t> take_lane() const;

  // The caller has filled in the ranks, and the buffers and their length. With a table, the length only sizes the grid.
  void run(const Call& call, KernelArguments& arguments, CUstream stream) const;
  void reduce(unisono_type type, unisono_op op, KernelArguments& arguments, CUstream stream) const;
  void copy(KernelArguments& arguments, CUstream stream) const;
  // `table` holds so many of StridedCopy.
  void copy_strided(CUdeviceptr table, size_t count, uint64_t tiles, CUstream stream) const;
  void compare_tokens(KernelArguments& arguments, CUstream stream) const;
  // Ends the context, and all that is enqueued in it, if the word is set when the stream gets there.
  void trap_if(CUdeviceptr word, CUstream stream) const;

 private:
  [[nodiscard]] CUfunction load(const std::string& name) const;

  void launch(CUfunction function, Pattern pattern, KernelArguments& arguments, CUstream stream) const;
  [[nodiscard]] CUfunction reduction(unisono_type type, unisono_op op) const;

  Module module_;
  int resident_blocks_ = 0;
  CUfunction move_;
  CUfunction copy_strided_;
  CUfunction compare_tokens_;
  CUfunction trap_;
  std::array<std::array<CUfunction, kOpNames.size()>, kTypes.size()> reductions_{};
  mutable std::mutex lanes_mutex_;
  mutable std::vector<uint32_t> free_lanes_;
  mutable uint32_t lanes_made_ = 0;
};

}  // namespace unisono::impl
