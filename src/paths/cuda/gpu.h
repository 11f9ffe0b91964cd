// What the rest of the library sees of CUDA. A build without the toolkit takes absent.cpp in place of all else here.
#pragma once

#include <memory>
#include <string>

#include "engine/path.h"
#include "os/library.h"
#include "paths/cuda/flag_page.h"
#include "paths/shared_memory/lockstep.h"

namespace unisono::impl {

// A program that has not loaded the driver has no CUDA memory, and we do not load it either.
inline bool cuda_is_loaded() {
  static LibraryWatch watch("libcuda.so");
  return watch.loaded();
}

// Device or managed memory. Ask only if cuda_is_loaded().
bool is_gpu_memory(const void* pointer);

class GpuPath : public Path {
 public:
  // Throws, with nothing done, if the GPU cannot take this rank's arguments.
  virtual void validate(const Call& call) = 0;
  // Whether all that this rank has enqueued is complete. Only then may the path be destroyed.
  [[nodiscard]] virtual bool idle() noexcept = 0;
};

std::unique_ptr<GpuPath> make_shared_gpu_path(Lockstep& lockstep, const Health& health, FlagPage& flags);

// For `unisono info`. This loads and initializes the driver.
std::string describe_gpus();

}  // namespace unisono::impl
