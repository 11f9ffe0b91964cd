#include <cstring>
#include <new>
#include <stdexcept>

#include "bench/device.h"

namespace unisono::tools {
namespace {

constexpr size_t kLine = 64;

class HostDevice final : public Device {
 public:
  [[nodiscard]] std::string name() const override { return "host memory"; }
  [[nodiscard]] void* stream() const override { return nullptr; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    return {static_cast<std::byte*>(operator new(bytes, std::align_val_t{kLine})),
            [](std::byte* memory) { operator delete(memory, std::align_val_t{kLine}); }};
  }

  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes != 0) std::memcpy(to, from, bytes);
  }

  void synchronize() override {}

  void compute(std::byte* input, size_t bytes) override {
    for (size_t i = 0; i < bytes; i += kLine) input[i] ^= std::byte{1};
  }
};

}  // namespace

std::unique_ptr<Device> make_host_device() { return std::make_unique<HostDevice>(); }

#ifndef UNISONO_CUDA
std::unique_ptr<Device> make_cuda_device(int /*rank*/) {
  throw std::runtime_error("unisono: this copy was built without CUDA");
}
#endif

}  // namespace unisono::tools
