#pragma once

#include <optional>

#include "os/silence.h"
#include "transport/block_pool.h"

namespace unisono::impl {

// Tells the sockets between two processes apart, in the same way at both ends.
struct StrandName {
  uint16_t link = 0;  // Among those that UNISONO_INTERFACE lists, from 1. Or 0 for whichever reaches the peer.
  uint16_t copy = 0;
  friend auto operator<=>(const StrandName&, const StrandName&) = default;
};

struct SegmentHeader {
  enum Flags : uint32_t {
    pressed = 1,  // The network takes the sender's data more slowly than it comes.
    last = 2,     // The socket is about to be closed, and is to get no more segments.
  };

  // The first header on a socket has the sender's session here, and the session that it has been talking to.
  uint64_t number = 0;
  uint64_t acknowledged = 0;  // All segments below it.
  uint32_t bytes = 0;         // That follow. A header with none only acknowledges, and has no number.
  uint32_t flags = 0;
};

// One socket of a Bond, with what is on its way in and out.
class Strand {
 public:
  // The segment that is arriving.
  struct Arrival {
    uint64_t number = 0;
    size_t bytes = 0;
    size_t position = 0;
    BlockPool::Block aside;  // Where it goes, if it is out of turn.
  };

  Strand(Socket socket, StrandName name, bool is_dialed);

  [[nodiscard]] Socket& socket() { return socket_; }
  [[nodiscard]] const Socket& socket() const { return socket_; }
  [[nodiscard]] StrandName name() const { return name_; }
  [[nodiscard]] bool is_dialed() const { return is_dialed_; }

  // Only while nothing is on its way out. The bytes of a segment stay with the caller.
  void begin(const SegmentHeader& header);
  void begin(std::span<const std::byte> segment);
  // Returns whether all is out.
  bool flush();
  [[nodiscard]] bool is_writing() const { return !unsent_.empty(); }
  // Until the other machine has what is queued, and `bytes` more.
  [[nodiscard]] Seconds time_to_deliver(size_t bytes, double rate) const {
    return Seconds(double(socket_.unacknowledged() + unsent_.size() + bytes) / rate);
  }

  std::optional<SegmentHeader> read_header();
  size_t read(std::span<std::byte> room);
  [[nodiscard]] bool holds_input() const { return !unread_.empty() || socket_.holds_input(); }

  // Every so often. Returns whether it has carried enough to show its rate.
  bool measure();
  // A socket that is given little seems slow, since its last bytes are acknowledged late; and would then be given less.
  void give_another_chance(double best_rate) { rate_ = std::min(1.5 * rate_, best_rate); }
  [[nodiscard]] const Silence& silence() const { return silence_; }
  // Bytes per second, or zero while that is unknown.
  [[nodiscard]] double rate() const { return rate_; }

  Arrival arrival;
  std::optional<uint64_t> departure;  // The number of the segment that is on its way out.
  bool is_greeted = false;
  bool is_retiring = false;
  bool is_void = false;  // Nothing more on it is to be believed.

 private:
  Socket socket_;
  StrandName name_;
  bool is_dialed_;

  SegmentHeader own_header_;
  std::string_view unsent_;

  SegmentHeader header_;
  size_t header_bytes_ = 0;
  std::vector<std::byte> buffer_;
  std::span<std::byte> unread_;

  Silence silence_;
  Socket::Traffic measured_{};
  double rate_ = 0;
};

}  // namespace unisono::impl
