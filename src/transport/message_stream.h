#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "os/socket.h"

namespace unisono::impl {

// Whole messages over a socket, for set-up and control. Nothing here waits.
class MessageStream {
 public:
  // A longer message is taken as a broken connection.
  MessageStream(Socket socket, size_t longest_message) : socket_(std::move(socket)), longest_(longest_message) {}

  // A message that goes to many streams is stored once.
  using Framed = std::shared_ptr<const std::string>;
  static Framed frame(std::string_view message);

  void send(Framed message);
  void send(std::string_view message) { send(frame(message)); }
  // Returns whether nothing is left to send.
  bool flush();
  std::optional<std::string> receive();

  [[nodiscard]] const Socket& socket() const { return socket_; }
  [[nodiscard]] bool closed() const { return socket_.closed() || overlong_; }
  // A send can find it closed while messages are still to be received. This is so only after the last.
  [[nodiscard]] bool is_exhausted() const { return exhausted_ || overlong_; }
  [[nodiscard]] pollfd interest() const { return socket_.interest(!outgoing_.empty()); }

 private:
  bool fill(size_t bytes);

  Socket socket_;
  size_t longest_;
  bool overlong_ = false;
  bool exhausted_ = false;
  std::deque<Framed> outgoing_;
  size_t sent_ = 0;
  std::string incoming_;
  size_t received_ = 0;
};

}  // namespace unisono::impl
