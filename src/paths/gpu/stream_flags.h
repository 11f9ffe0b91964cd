#pragma once

#include <vector>
#include "cuda/driver/driver.h"
#include "os/pages.h"
#include "paths/gpu/flag_page.h"

namespace unisono::impl {

// Host pages that the current context can address.
class MappedPages {
 public:
  // `original` is the address by which the host knows them, if that is another.
  MappedPages(Pages pages, size_t bytes, const void* original = nullptr);

  template <class Word>
  [[nodiscard]] CUdeviceptr on_device(const Word& word) const {
    return address_of(&word) + shift_;
  }
  // The host address by which CUDA knows a byte as pinned.
  [[nodiscard]] std::byte* pinned(const std::byte& byte) const { return pages_.get() + (&byte - original_); }

 private:
  Pages pages_;
  const std::byte* original_;
  HostRegistration registration_;
  CUdeviceptr shift_ = 0;
};

// Writes and waits for a stream to make, as one batch.
class StreamFlags {
 public:
  explicit StreamFlags(const MappedPages& pages) : pages_(&pages) {}

  // Where the next words lie.
  StreamFlags& in(const MappedPages& pages) {
    pages_ = &pages;
    return *this;
  }

  StreamFlags& write(const std::atomic<uint32_t>& word, uint32_t value);
  StreamFlags& write(const std::atomic<uint64_t>& word, uint64_t value);
  StreamFlags& count_to(const Counter& counter, uint64_t count);
  // Until the value is not zero, or the flag is released.
  StreamFlags& wait(const Flag& flag);
  // Not under capture: it is left out if the counter is there already.
  StreamFlags& wait(const Counter& counter, uint64_t count);
  StreamFlags& wait_for_at_least(const std::atomic<uint64_t>& word, uint64_t value);
  StreamFlags& wait_for_nonzero(const std::atomic<uint32_t>& word);

  // The steps of a Handshake.
  StreamFlags& ask(const Handshake& handshake, uint32_t token) {
    return write(handshake.go.value, 0).write(handshake.ready.value, token);
  }
  StreamFlags& answer(const Handshake& handshake) {
    return write(handshake.ready.value, 0).write(handshake.go.value, 1);
  }

  void enqueue(CUstream stream);

 private:
  StreamFlags& add(CUstreamBatchMemOpType operation, CUdeviceptr address, uint64_t value, unsigned comparison = 0);

  const MappedPages* pages_;
  std::vector<CUstreamBatchMemOpParams> batch_;
};

}  // namespace unisono::impl
