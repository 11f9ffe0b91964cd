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

 private:
  Pages pages_;
  HostRegistration registration_;
  CUdeviceptr shift_ = 0;
};

// Writes and waits for a stream to make, as one batch.
class StreamFlags {
 public:
  explicit StreamFlags(const MappedPages& pages) : pages_(pages) {}

  StreamFlags& write(const std::atomic<uint32_t>& word, uint32_t value);
  StreamFlags& write(const std::atomic<uint64_t>& word, uint64_t value);
  // Until the value has one of `bits`, or the flag is released.
  StreamFlags& wait(const FlagPage::Flag& flag, uint32_t bits = UINT32_MAX);
  StreamFlags& wait_for_at_least(const std::atomic<uint64_t>& word, uint64_t value);

  // The steps of a FlagPage::Handshake.
  StreamFlags& ask(const FlagPage::Handshake& handshake, uint32_t token) {
    return write(handshake.go.value, 0).write(handshake.ready.value, token);
  }
  StreamFlags& answer(const FlagPage::Handshake& handshake) {
    return write(handshake.ready.value, 0).write(handshake.go.value, 1);
  }

  void enqueue(CUstream stream);

 private:
  StreamFlags& add_wait(CUdeviceptr address, uint64_t value, unsigned comparison);

  const MappedPages& pages_;
  std::vector<CUstreamBatchMemOpParams> batch_;
};

}  // namespace unisono::impl
