#pragma once

#include <array>

#include "base/call.h"
#include "paths/cuda/driver.h"
#include "paths/cuda/kernel_arguments.h"

namespace unisono::impl {

// The kernels of one context. All are loaded at once, because a later load could wait behind a blocked stream.
class Launcher {
 public:
  explicit Launcher(CUdevice device);

  // The caller has filled in the ranks, the buffers and their length.
  void launch(const Call& call, KernelArguments& arguments, CUstream stream) const;

 private:
  [[nodiscard]] CUfunction load(const std::string& name) const;

  Module module_;
  int resident_blocks_ = 0;
  CUfunction move_;
  std::array<std::array<CUfunction, kOpNames.size()>, kTypes.size()> reductions_{};
};

}  // namespace unisono::impl
