#pragma once

#include "base/bytes.h"
#include "base/time.h"
#include "cpu/copies.h"
#include "transport/ucx/worker.h"

namespace unisono::impl {

// A wire of tagged UCX messages. Long parts go straight from and to the caller's memory, and short ones are gathered in
// buffers of our own.
class UcxWire final : public Wire {
 public:
  UcxWire(UcxWorker& owner, std::shared_ptr<UcxPeer> remote, int64_t peer)
      : owner_(owner), share_(std::move(remote)), remote_(*share_), peer_(peer) {}

  size_t send(std::span<const iovec> parts) override { return accept(transmit(parts, SIZE_MAX)); }
  size_t send_in_place(std::span<const iovec> parts) override { return accept(transmit(parts, kShortestInPlace)); }
  size_t receive(std::byte* data, size_t capacity) override { return take({data, capacity}, SIZE_MAX); }
  size_t receive_in_place(std::byte* data, size_t capacity) override {
    return take({data, capacity}, kShortestInPlace);
  }

  void let_go_of_sent() override {
    std::unique_lock lock(owner_.mutex_);
    finish(remote_.lent, lock);
  }

  // The message is then handed on as if it had come to our own buffer.
  void let_go_of_room() override {
    std::unique_lock lock(owner_.mutex_);
    if (room_ == nullptr) return;
    UcxTransfer& received = remote_.received;
    finish(received, lock);
    try {
      if (has_arrived()) received.storage.assign(room_, room_ + received.bytes);
    } catch (const std::bad_alloc&) {
      remote_.status = UCS_ERR_NO_MEMORY;
      received.has_failed = true;
    }
    room_ = nullptr;
  }

  // A send is over once it is matched and has left. Only a flush after that shows that all of it has arrived.
  size_t unacknowledged() override {
    const std::scoped_lock lock(owner_.mutex_);
    retire();
    size_t departed = accepted_;
    for (const UcxTransfer& transfer : remote_.sent) departed -= transfer.bytes;
    UcxTransfer& flush = remote_.flush;
    if (remote_.is_over(flush) && !flush.has_failed) arrived_ = flush.bytes;
    if (flush.request == nullptr && arrived_ < departed && remote_.status == UCS_OK && !owner_.is_wedged_) {
      const ucp_request_param_t defaults{};
      flush.bytes = departed;
      remote_.begin(flush, ucx_api().ucp_ep_flush_nbx(remote_.endpoint, &defaults));
    }
    return accepted_ - arrived_;
  }

  // Even one message is, since its sender cannot leave before it is matched.
  bool is_backed_up() override { return true; }

  [[nodiscard]] std::string problem() const override {
    const std::scoped_lock lock(owner_.mutex_);
    if (owner_.is_wedged_) return "UCX would not end a transfer";
    return remote_.status == UCS_OK ? "" : std::string("UCX: ") + ucx_api().ucs_status_string(remote_.status);
  }

 private:
  // Below it, a copy costs less than the round trip that a transfer in place waits for.
  static constexpr size_t kShortestInPlace = 128 * kKiB;

  size_t accept(size_t bytes) {
    accepted_ += bytes;
    return bytes;
  }

  void retire() {
    owner_.used_ = true;
    owner_.step();
    for (; !remote_.sent.empty() && remote_.is_over(remote_.sent.front()); remote_.sent.pop_front())
      spare_ = std::move(remote_.sent.front().storage);
  }

  // A synchronous send completes once it is matched, which keeps a fast sender from filling the receiver's memory.
  void post(UcxTransfer& transfer, const void* data) {
    const ucp_request_param_t defaults{};
    remote_.begin(transfer, ucx_api().ucp_tag_send_sync_nbx(remote_.endpoint, data, transfer.bytes,
                                                            ucp_tag_t(owner_.identity_), &defaults));
  }

  size_t send_copy(std::span<const iovec> parts, size_t bytes) {
    UcxTransfer& transfer = remote_.sent.emplace_back(UcxTransfer{std::move(spare_), bytes});
    transfer.make_room();
    for (size_t done = 0; done < bytes; parts = parts.subspan(1)) {
      const size_t count = std::min(parts.front().iov_len, bytes - done);
      copy_plain(&transfer.storage[done], static_cast<const std::byte*>(parts.front().iov_base), count);
      done += count;
    }
    post(transfer, transfer.storage.data());
    return bytes;
  }

  // The short parts at the start are copied. A long one behind them counts as sent only once it has arrived.
  size_t transmit(std::span<const iovec> parts, size_t shortest_in_place) {
    constexpr size_t kLongestCopy = 256 * kKiB;
    constexpr size_t kMostInFlight = 4;
    const std::scoped_lock lock(owner_.mutex_);
    retire();
    UcxTransfer& lent = remote_.lent;
    if (!remote_.is_over(lent) || lent.has_failed) return 0;
    if (lent.bytes != 0) return std::exchange(lent.bytes, 0);
    if (remote_.sent.size() == kMostInFlight || remote_.status != UCS_OK || owner_.is_wedged_) return 0;
    const auto long_one =
        std::ranges::find_if(parts, [&](const iovec& part) { return part.iov_len >= shortest_in_place; });
    size_t bytes = 0;
    for (const iovec& part : std::span(parts.begin(), long_one)) bytes += part.iov_len;
    const size_t copied = bytes == 0 ? 0 : send_copy(parts, std::min(bytes, kLongestCopy));
    if (long_one != parts.end() && copied == bytes) {
      lent.bytes = long_one->iov_len;
      post(lent, long_one->iov_base);
    }
    return copied;
  }

  // Nothing is handed on after a message that did not arrive whole.
  bool has_arrived() { return remote_.is_over(remote_.received) && !remote_.received.has_failed; }

  // Returns whether there was a message.
  bool begin_receive(std::span<std::byte> room, size_t shortest_in_place) {
    if (!remote_.set_aside.empty()) {
      remote_.received = std::move(remote_.set_aside.front());
      remote_.set_aside.pop_front();
      taken_ = 0;
      return true;
    }
    if (remote_.endpoint == nullptr || owner_.is_wedged_) return false;
    ucp_tag_recv_info_t found{};
    ucp_tag_message_h message =
        ucx_api().ucp_tag_probe_nb(owner_.worker_.get(), ucp_tag_t(peer_), ~ucp_tag_t{0}, 1, &found);
    if (message == nullptr) return false;
    UcxTransfer& received = remote_.received;
    taken_ = 0;
    received.bytes = found.length;
    if (shortest_in_place <= found.length && found.length <= room.size()) room_ = room.data();
    if (room_ == nullptr) received.make_room();
    const ucp_request_param_t defaults{};
    remote_.begin(received, ucx_api().ucp_tag_msg_recv_nbx(owner_.worker_.get(),
                                                           room_ != nullptr ? room_ : received.storage.data(),
                                                           found.length, message, &defaults));
    return true;
  }

  size_t take(std::span<std::byte> room, size_t shortest_in_place) {
    const std::scoped_lock lock(owner_.mutex_);
    const UcxTransfer& received = remote_.received;
    if (taken_ == received.bytes || received.request != nullptr) retire();
    if ((taken_ == received.bytes && !begin_receive(room, shortest_in_place)) || !has_arrived()) return 0;
    if (std::exchange(room_, nullptr) != nullptr) return taken_ = received.bytes;
    const size_t bytes = std::min(room.size(), received.bytes - taken_);
    copy_plain(room.data(), &received.storage[taken_], bytes);
    taken_ += bytes;
    return bytes;
  }

  // UCX cannot take back a transfer that it has begun. A peer that runs ends it within a tick of its monitor. With one
  // that does not, only closing the endpoint does.
  void finish(UcxTransfer& transfer, std::unique_lock<std::mutex>& lock) {
    constexpr Seconds kLongestWait = 2s;
    const auto is_running = [&] {
      return transfer.request != nullptr && ucx_api().ucp_request_check_status(transfer.request) == UCS_INPROGRESS;
    };
    for (const Stopwatch stopwatch; is_running() && !owner_.is_wedged_; lock.lock()) {
      if (stopwatch.elapsed() >= kLongestWait) remote_.close(false);
      owner_.is_wedged_ = stopwatch.elapsed() >= 2 * kLongestWait;
      // Ranks that fail together all wait here, each with a connection locked that its monitor would have to serve.
      owner_.set_messages_aside();
      const bool has_moved = owner_.step();
      lock.unlock();
      if (!has_moved) wait_for_any({}, 100us);
    }
  }

  UcxWorker& owner_;
  std::shared_ptr<UcxPeer> share_;
  UcxPeer& remote_;
  int64_t peer_;
  size_t accepted_ = 0;  // These two count what was given to send.
  size_t arrived_ = 0;
  size_t taken_ = 0;
  std::byte* room_ = nullptr;  // Where the message that is arriving goes, if that is the caller's memory.
  std::vector<std::byte> spare_;
};

}  // namespace unisono::impl
