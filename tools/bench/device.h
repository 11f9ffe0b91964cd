#pragma once

#include <cstddef>
#include <memory>
#include <string>

// This header is also compiled as CUDA C++17.
namespace unisono::tools {

// Where one rank's buffers live.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  // Null for the host.
  [[nodiscard]] virtual void* stream() const = 0;
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  // Between any two kinds of memory; complete after synchronize().
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void synchronize() = 0;
  // What a program would do between two calls: a short kernel on a GPU, a write to every line of `input` on the host.
  virtual void compute(std::byte* input, size_t bytes) = 0;
};

std::unique_ptr<Device> make_host_device();
// Ranks take the GPUs of their host in turn.
std::unique_ptr<Device> make_cuda_device(int rank);

}  // namespace unisono::tools
