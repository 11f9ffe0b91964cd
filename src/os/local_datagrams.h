// Datagram sockets that only this host sees. They have random names, and leave no file behind.
#pragma once

#include <optional>

#include "os/descriptor.h"

namespace unisono::impl {

// Receives descriptors from a process that knows the box's name and key.
class DescriptorBox {
 public:
  struct Label {
    uint64_t name;
    uint64_t key;
  };

  DescriptorBox();
  [[nodiscard]] Label label() const { return label_; }

  // False if the box cannot be reached from here.
  static bool deliver(const Label& label, const Descriptor& content);
  // Nothing if it must be tried again later: a user may have no more descriptors on their way than `ulimit -n` shows.
  static std::optional<bool> try_deliver(const Label& label, const Descriptor& content,
                                         std::span<const std::byte> note = {});
  // In the order of delivery.
  Descriptor take();

  // These two never wait, and carry a note along. The first returns false while the box is full.
  static bool offer(const Label& label, const Descriptor& content, std::span<const std::byte> note);
  Descriptor take_if_any(std::span<std::byte> note);

 private:
  Label label_;
  Descriptor socket_;
};

// Lets any process of the host wake a thread that sleeps on descriptors, and tell it one word. A word may be lost.
class WakeSocket {
 public:
  WakeSocket();
  [[nodiscard]] uint64_t name() const { return name_; }
  [[nodiscard]] pollfd interest() const { return {socket_.get(), POLLIN, 0}; }

  // False if the word was lost.
  [[nodiscard]] bool send(uint64_t name, uint64_t word) const;
  [[nodiscard]] std::optional<uint64_t> receive() const;

 private:
  uint64_t name_;
  Descriptor socket_;
};

}  // namespace unisono::impl
