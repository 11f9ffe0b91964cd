#pragma once

#include <array>

#include "base/call.h"
#include "cuda/driver/driver.h"
#include "cuda/kernels/arguments.h"

namespace unisono::impl {

// The kernels of one context. All are loaded at once, because a later load could wait behind a blocked stream.
class Kernels {
 public:
  explicit Kernels(CUdevice device);

  // The process loads them once for each context, and unloads them with their last user.
  static std::shared_ptr<const Kernels> of_current_context();

  // The caller has filled in the ranks, the buffers and their length.
  void run(const Call& call, KernelArguments& arguments, CUstream stream) const;
  void reduce(unisono_type type, unisono_op op, KernelArguments& arguments, CUstream stream) const;
  void copy(KernelArguments& arguments, CUstream stream) const;
  void compare_tokens(KernelArguments& arguments, CUstream stream) const;

 private:
  [[nodiscard]] CUfunction load(const std::string& name) const;

  void launch(CUfunction function, Pattern pattern, int tasks, KernelArguments& arguments, CUstream stream) const;
  [[nodiscard]] CUfunction reduction(unisono_type type, unisono_op op) const;

  Module module_;
  int resident_blocks_ = 0;
  CUfunction move_;
  CUfunction compare_tokens_;
  std::array<std::array<CUfunction, kOpNames.size()>, kTypes.size()> reductions_{};
};

}  // namespace unisono::impl
