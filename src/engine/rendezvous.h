#pragma once

#include <functional>
#include <optional>

#include "base/steps.h"
#include "engine/queue.h"

namespace unisono::impl {

class MessageQueue;

// A message with a GPU buffer at either end. Once it is matched, its two ends have a private line of host messages, on
// which they settle how the data travels.
class Rendezvous {
 public:
  // The tags from here down are these lines'.
  static constexpr int kFirstTag = -(1 << 30);

  Rendezvous(MessageQueue& queue, Operation& own) : operation(own), queue_(queue) {}

  [[nodiscard]] bool is_sender() const { return operation.call.collective == Collective::send; }
  [[nodiscard]] bool is_matched() const { return ticket != 0 || short_data; }

  Steps send(const void* data, size_t bytes) { return pass(Collective::send, const_cast<void*>(data), bytes); }
  Steps receive(void* data, size_t bytes) { return pass(Collective::receive, data, bytes); }

  template <class T>
  Steps trade(const T& mine, T& theirs) {
    if (is_sender()) co_await send(&mine, sizeof mine);
    co_await receive(&theirs, sizeof theirs);
    if (!is_sender()) co_await send(&mine, sizeof mine);
  }

  Operation& operation;
  uint64_t ticket = 0;
  uint16_t peer_note = 0;                            // As Enqueueing::note; zero if the peer's buffer is on the host.
  std::optional<std::vector<std::byte>> short_data;  // All of a short message from host memory, which needs no talk.
  Steps steps;

 private:
  Steps pass(Collective direction, void* data, size_t bytes);

  MessageQueue& queue_;
};

// Moves a message that has a GPU at either end.
using GpuProtocol = std::function<Steps(Rendezvous& rendezvous)>;

}  // namespace unisono::impl
