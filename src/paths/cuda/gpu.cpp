#include "paths/cuda/gpu.h"

#include "paths/cuda/allocation.h"

namespace unisono::impl {

bool is_gpu_memory(const void* pointer) {
  const MemoryKind kind = find_allocation(pointer).kind;
  return kind == MemoryKind::device || kind == MemoryKind::managed;
}

std::string describe_gpus() {
  const auto version = [](int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); };
  std::string text = "built with " + version(CUDA_VERSION);
  try {
    int number = 0;
    check(driver().cuDriverGetVersion(&number), "get its version");
    text += ", driver " + version(number);
    check(driver().cuInit(0), "start");
    check(driver().cuDeviceGetCount(&number), "count the GPUs");
    for (CUdevice device = 0; device < number; ++device) {
      std::array<char, 128> name{};
      check(driver().cuDeviceGetName(name.data(), name.size(), device), "name a GPU");
      text += fmt::format("; GPU {}: {}", device, name.data());
    }
  } catch (const Error& error) {
    text += fmt::format("; no GPU ({})", error.what());
  }
  return text;
}

}  // namespace unisono::impl
