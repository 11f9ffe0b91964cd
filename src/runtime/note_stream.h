#pragma once

#include <deque>

#include "transport/bond.h"

namespace unisono::impl {

// The notes between two processes, in order and each once. Nothing waits.
class NoteStream {
 public:
  static constexpr size_t kLongestNote = 8 * kKiB;
  // Less than a socket holds. A socket that is full gets so few acknowledgements that a cut link would go unnoticed.
  static constexpr size_t kWindow = 32 * kKiB;

  NoteStream(std::shared_ptr<BlockPool> pool, std::function<void()> on_loss)
      : bond(std::move(pool), kWindow, std::move(on_loss)) {}

  void send(std::string_view note) {
    unsent_.push_back(pack(Length(note.size())).append(note));
    flush();
  }

  void flush() {
    while (!unsent_.empty()) {
      const iovec rest{&unsent_.front()[sent_], unsent_.front().size() - sent_};
      sent_ += bond.send({&rest, 1});
      if (sent_ < unsent_.front().size()) return;
      unsent_.pop_front();
      sent_ = 0;
    }
  }
  [[nodiscard]] bool has_unsent() const { return !unsent_.empty(); }

  std::optional<std::string> receive() {
    if (!fill(sizeof(Length))) return std::nullopt;
    const auto length = Reader(incoming_).take<Length>();
    if (length > kLongestNote) bond.end("the peer sent a malformed note");
    if (length > kLongestNote || !fill(sizeof(Length) + length)) return std::nullopt;
    received_ = 0;
    return std::move(std::exchange(incoming_, {}).erase(0, sizeof(Length)));
  }

  Bond bond;

 private:
  using Length = uint32_t;

  bool fill(size_t bytes) {
    if (incoming_.size() < bytes) incoming_.resize(bytes);
    for (size_t arrived = 1; received_ < bytes && arrived != 0; received_ += arrived)
      arrived = bond.receive(reinterpret_cast<std::byte*>(&incoming_[received_]), bytes - received_);
    return received_ >= bytes;
  }

  std::deque<std::string> unsent_;
  size_t sent_ = 0;
  std::string incoming_;
  size_t received_ = 0;
};

}  // namespace unisono::impl
