// What windows and resharding see of CUDA.
#pragma once

#include <functional>

#include "base/strided_copy.h"
#include "membership/roster.h"
#include "os/local_datagrams.h"

namespace unisono::impl {

// Runs strided copies on a stream of its own. One thread uses it at a time.
class StridedCopier {
 public:
  static constexpr size_t kStagingBytes = 256 * kKiB;

  virtual ~StridedCopier() = default;

  // Pinned memory, and the address by which copies name it.
  [[nodiscard]] virtual std::byte* staging() const = 0;
  [[nodiscard]] virtual uint64_t staging_address() const = 0;
  // Returns when they are done.
  virtual void run(std::span<const StridedCopy> copies) = 0;

  // For copies that are made again and again, in one launch.
  virtual void keep(std::vector<StridedCopy> copies) = 0;
  virtual void start_kept() = 0;
  virtual void finish() = 0;
};

// One CUDA context of a rank, and the memory of other ranks that it has mapped. Any thread may use it.
class Device {
 public:
  struct Card {
    uint64_t gpu = 0;  // Zero for none.
    DescriptorBox::Label label{};
  };

  virtual ~Device() = default;

  [[nodiscard]] virtual void* context() const = 0;
  // Both throw unless this context can use it. A stream must not be under capture.
  virtual void admit_buffer(const char* role, const void* data, size_t bytes) const = 0;
  virtual void admit_stream(void* stream) const = 0;

  // The result says whether the stream has finished what it has now. Null is the legacy stream.
  [[nodiscard]] virtual std::function<bool()> mark(void* stream) const = 0;
  // Between any memories. It follows none of the program's streams, and returns when it is done.
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) const = 0;
  [[nodiscard]] virtual std::unique_ptr<StridedCopier> make_strided_copier() const = 0;

  // Ranks on one GPU trade cards, and then exchange until that returns true. They do so again after sharing.
  virtual Card card() = 0;
  virtual void introduce(int rank, const Card& card) = 0;
  virtual bool exchange() = 0;
  // A ticket, or nothing if such memory cannot be shared.
  virtual std::string share(const std::byte* data, size_t bytes, int importer) = 0;
  // Nothing while it must be asked again, and null if CUDA refuses.
  virtual std::optional<std::byte*> resolve(std::string_view ticket, int owner) = 0;
};

// In the context of the stream, or else of the buffer, or else of this thread. Either may be null.
std::unique_ptr<Device> open_device(const Roster& roster, const void* buffer, void* stream);
bool thread_has_cuda_context();

}  // namespace unisono::impl
