#pragma once

#include <array>
#include <atomic>

#include "base/bytes.h"
#include "memory/heap.h"

namespace unisono::impl {

enum class Direction { to_host, to_device };

// A ring of pinned slots, and a queue of copies in each direction. Chunks of data take the slots in turn, and three
// counts of chunks, which the device and the host both see, keep a slot from being used too early.
//
// This class alone serves buffers that are all on the host, and so does everything at once.
class Copier {
 public:
  static constexpr uint64_t kSlots = 3;

  struct alignas(4096) Gates {
    alignas(kCacheLine) std::atomic<uint64_t> produced;               // Chunks that the host is done with.
    alignas(kCacheLine) std::array<std::atomic<uint64_t>, 2> copied;  // By direction.
    std::atomic<int> device_error;
  };

  // Slots that the host's other processes map spare the host's half of a call its own copies.
  explicit Copier(size_t slot_bytes, bool for_peers = false)
      : slot_bytes_(slot_bytes),
        pages_(for_peers ? Heap::allocate_or_keep_private(total_bytes()) : allocate_pages(total_bytes())) {}
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  virtual ~Copier() = default;

  [[nodiscard]] size_t slot_bytes() const { return slot_bytes_; }
  [[nodiscard]] Gates& gates() const { return *reinterpret_cast<Gates*>(pages_.get()); }
  [[nodiscard]] std::byte* slot(Direction direction, uint64_t chunk) const {
    return pages_.get() + sizeof(Gates) + (size_t(direction) * kSlots + chunk % kSlots) * slot_bytes_;
  }

  // Returns the number of the first.
  uint64_t reserve_chunks(uint64_t count) { return (chunks_ += count) - count; }
  [[nodiscard]] bool idle() const {
    return gates().copied[size_t(Direction::to_device)] == chunks_ || gates().device_error != 0;
  }
  // After a failure: ends every wait of the queues, now and later. Any thread may call it.
  void release() const { gates().produced |= uint64_t{1} << 62; }

  // Both queues go after the present work of `stream`; and `stream` goes after theirs.
  virtual void follow(void* /*stream*/) {}
  virtual void lead(void* /*stream*/) {}

  // These three append to a queue, and do not wait.
  virtual void copy(Direction /*direction*/, std::byte* to, const std::byte* from, size_t bytes) {
    std::memcpy(to, from, bytes);
  }
  virtual void wait_until_produced(Direction /*direction*/, uint64_t /*chunks*/) {}
  virtual void mark_copied(Direction direction, uint64_t chunks) { gates().copied[size_t(direction)] = chunks; }

  // Throws if the queues have stopped for good. With `may_ask`, no queue waits for this thread, so it may block.
  virtual void check(bool /*may_ask*/) {}

 protected:
  [[nodiscard]] size_t total_bytes() const { return round_up(sizeof(Gates) + 2 * kSlots * slot_bytes_, sizeof(Gates)); }
  [[nodiscard]] const Pages& pages() const { return pages_; }

 private:
  size_t slot_bytes_;
  Pages pages_;
  std::atomic<uint64_t> chunks_ = 0;
};

}  // namespace unisono::impl
