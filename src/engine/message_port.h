#pragma once

#include <array>
#include <list>

#include "cpu/copies.h"
#include "engine/queue.h"

namespace unisono::impl {

// What precedes everything on the lane of messages.
struct Envelope {
  enum class Kind : uint8_t {
    eager,          // A whole message that does not wait for its receive.
    ready_to_send,  // The others wait for their receive,
    clear_to_send,  // which answers with this.
    data,           // A piece of a long message.
    late_eager,     // A short message that had to say ready_to_send first.
    credit,
    offer,  // As ready_to_send, with an Offer behind it. The receiver may answer as to that,
    taken,  // or fetch the data itself and say this.
  };

  Kind kind;
  uint8_t type;
  uint16_t on_gpu;  // Nonzero if the buffer of whoever is ready, or clears, is. See Enqueueing::note.
  int32_t tag;
  uint64_t count;   // Of elements; of bytes in data and in credit.
  uint64_t ticket;  // In credit, the bytes of medium messages.
};

// Where the kernel finds a long message of a rank on this host.
struct Offer {
  uintptr_t address;
  uintptr_t process;  // See KernelCopies.
};

// Puts envelopes and their data on the link to one peer, and takes them off.
//
// Envelopes and short messages are copied, into the link if it can take them and else into a batch, so their callers
// need not wait. Long messages go straight from their buffers, in pieces, so that none holds up the envelopes behind
// it.
class MessagePort {
 public:
  explicit MessagePort(Link& link) : link_(link) {}

  bool put_at_once(const Envelope& envelope, std::span<const std::byte> data) {
    std::array<iovec, 2> parts{
        {{const_cast<Envelope*>(&envelope), sizeof envelope}, {const_cast<std::byte*>(data.data()), data.size()}}};
    return posted_ == Posted::nothing && filling_.empty() && link_.send_at_once(parts);
  }
  void put(const Envelope& envelope, std::span<const std::byte> data = {}) {
    if (put_at_once(envelope, data)) return;
    for (const std::span<const std::byte> part : {std::as_bytes(std::span(&envelope, 1)), data})
      filling_.insert(filling_.end(), part.begin(), part.end());
  }
  void put_long(Operation& send) { long_sends_.push_back(&send); }

  [[nodiscard]] bool has_unsent_envelopes() const { return !filling_.empty() || posted_ == Posted::batch; }

  // Only then may what has arrived be taken past receive(). See Link::peek.
  [[nodiscard]] bool is_between_envelopes() const { return is_between_envelopes_; }
  [[nodiscard]] std::span<const std::byte> peek() const { return link_.peek(); }
  void skip(size_t bytes) const { link_.skip(bytes); }

  // Behind an envelope that has been skipped: takes its data for as long as that keeps coming. Returns how much came.
  [[nodiscard]] size_t take_while_it_comes(std::span<std::byte> room) const {
    constexpr int kMostLooksInVain = 4096;
    size_t taken = 0;
    for (int looks = 0; taken < room.size() && looks < kMostLooksInVain; ++looks) {
      const std::span<const std::byte> arrived = link_.peek();
      if (arrived.empty()) continue;
      const size_t bytes = std::min(arrived.size(), room.size() - taken);
      copy_ahead(room.data() + taken, arrived.data(), bytes);
      link_.skip(bytes);
      taken += bytes;
      looks = 0;
    }
    return taken;
  }
  // Has receive() go on where that has stopped.
  void resume(const Envelope& envelope, std::span<std::byte> rest) {
    incoming_ = envelope;
    link_.post_receive(rest);
    reading_ = Reading::data;
    is_between_envelopes_ = false;
  }

  // Calls `on_moved(send, is_whole)` whenever a long message has moved. Returns whether anything did.
  template <class OnMoved>
  bool send(const OnMoved& on_moved) {
    bool moved = false;
    for (int count = 0; count < kMostAtOnce && (posted_ != Posted::nothing || post_next()); ++count) {
      const Progress progress = link_.test_send();
      if (progress == Progress::stuck) break;
      moved = true;
      Operation* const send = posted_ == Posted::piece ? long_sends_.front() : nullptr;
      const bool is_whole = progress == Progress::done && finish_posted();
      if (send != nullptr) on_moved(*send, is_whole);
      if (progress != Progress::done) break;
    }
    return moved;
  }

  // While `is_wanted()`: `open(envelope)` says where the data behind an envelope goes, `on_moved(envelope)` hears of
  // its progress, and `close(envelope)` follows when all is there. Returns whether anything moved.
  template <class IsWanted, class Open, class OnMoved, class Close>
  bool receive(const IsWanted& is_wanted, const Open& open, const OnMoved& on_moved, const Close& close) {
    bool moved = false;
    for (int count = 0; count < kMostAtOnce && is_wanted(); ++count) {
      if (reading_ == Reading::nothing) {
        link_.post_receive(std::as_writable_bytes(std::span(&incoming_, 1)));
        reading_ = Reading::envelope;
      }
      const Progress progress = link_.test_receive();
      moved |= progress != Progress::stuck;
      is_between_envelopes_ &= progress == Progress::stuck;
      if (progress != Progress::stuck && reading_ == Reading::data) on_moved(incoming_);
      if (progress != Progress::done) break;
      if (const std::span<std::byte> room = reading_ == Reading::envelope ? open(incoming_) : std::span<std::byte>();
          !room.empty()) {
        link_.post_receive(room);
        reading_ = Reading::data;
      } else {
        reading_ = Reading::nothing;
        is_between_envelopes_ = true;
        close(incoming_);
      }
    }
    return moved;
  }

 private:
  static constexpr int kMostAtOnce = 64;
  static constexpr size_t kLongestPiece = kMiB;
  static constexpr size_t kMostKept = 32 * kKiB;

  enum class Posted : uint8_t { nothing, batch, piece };
  enum class Reading : uint8_t { nothing, envelope, data };

  // The two kinds take turns.
  bool post_next() {
    if (!filling_.empty() && (long_sends_.empty() || !std::exchange(batch_was_last_, true))) {
      batch_.swap(filling_);
      parts_ = {{{batch_.data(), batch_.size()}, {nullptr, 0}}};
      posted_ = Posted::batch;
    } else if (!long_sends_.empty()) {
      const Operation& send = *long_sends_.front();
      piece_ = {.kind = Envelope::Kind::data,
                .count = std::min(kLongestPiece, send.call.block_bytes() - send.message.moved),
                .ticket = send.message.ticket};
      parts_ = {{{&piece_, sizeof piece_}, {const_cast<std::byte*>(send.call.in) + send.message.moved, piece_.count}}};
      posted_ = Posted::piece;
      batch_was_last_ = false;
    } else {
      return false;
    }
    link_.post_send(std::span(parts_).first(posted_ == Posted::batch ? 1 : 2));
    return true;
  }

  // Returns whether that was the end of a long message.
  bool finish_posted() {
    if (std::exchange(posted_, Posted::nothing) == Posted::batch) {
      batch_.clear();
      if (batch_.capacity() > kMostKept) batch_.shrink_to_fit();
      if (filling_.empty() && batch_.capacity() > filling_.capacity()) batch_.swap(filling_);
      return false;
    }
    Operation& send = *long_sends_.front();
    send.message.moved += piece_.count;
    if (send.message.moved < send.call.block_bytes()) return false;
    long_sends_.pop_front();
    return true;
  }

  Link& link_;
  std::vector<std::byte> filling_;
  std::vector<std::byte> batch_;
  std::list<Operation*> long_sends_;
  Envelope piece_{};
  std::array<iovec, 2> parts_{};
  Posted posted_ = Posted::nothing;
  bool batch_was_last_ = false;
  Envelope incoming_{};
  Reading reading_ = Reading::nothing;
  bool is_between_envelopes_ = true;
};

}  // namespace unisono::impl
