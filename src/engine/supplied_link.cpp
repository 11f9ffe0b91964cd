#include "engine/supplied_link.h"

#include <algorithm>
#include <cstring>

#include "base/bytes.h"

namespace unisono::impl {
namespace {

// Makes a stream of the transport's messages. Short parts are copied together into a parcel, so that a header and a
// short payload take one message. A long part is a message of its own, which the parcel before it announces, and goes
// from buffer to buffer if the receiver has posted room for all of it.
class SuppliedLink final : public Link {
 public:
  SuppliedLink(const unisono_transport& transport, int peer) : transport_(transport), peer_(peer) {}

  Progress test_send() override {
    const bool is_new = !unsent_.empty();
    if (is_new) post_all();
    const size_t before = sent_;
    while (sent_ < departures_.size() && departures_[sent_].test()) ++sent_;
    if (sent_ < departures_.size()) return progress_of(false, is_new || sent_ != before);
    departures_.clear();
    sent_ = 0;
    return Progress::done;
  }

  Progress test_receive() override {
    for (bool moved = false;; moved = true) {
      const size_t bytes = std::min(unread_.size(), unfilled_.size());
      std::copy_n(unread_.begin(), bytes, unfilled_.begin());
      unread_ = unread_.subspan(bytes);
      unfilled_ = unfilled_.subspan(bytes);
      if (unfilled_.empty()) return Progress::done;
      if (!arrival_.is_posted()) post_arrival();
      if (!arrival_.test()) return progress_of(false, moved);
      take_arrival();
    }
  }

  void cancel() noexcept override {
    Link::cancel();
    arrival_ = {};
    departures_.clear();
    sent_ = 0;
  }

 private:
  struct Label {
    uint32_t bytes;      // Of the parcel, without this.
    uint32_t announced;  // The length of the long part that follows it, if any.
  };

  // Over TCP a second message costs more than copying so much. A parcel stays within what Open MPI sends at once.
  static constexpr size_t kShortestLongPart = 60 * kKiB;
  static constexpr size_t kLongestLongPart = 1024 * kMiB;
  static constexpr size_t kParcelRoom = 63 * kKiB;

  void post_all() {
    size_t room = sizeof(Label);
    for (const iovec& part : unsent_) room += part.iov_len < kShortestLongPart ? sizeof(Label) + part.iov_len : 0;
    for (const iovec& part : unsent_) room += divide_up(part.iov_len, kLongestLongPart) * sizeof(Label);
    // One that a cancelled send still holds must stay as it is.
    if (outbox_.use_count() != 1) outbox_ = std::make_shared<std::vector<std::byte>>();
    if (outbox_->size() < room) outbox_->resize(room);
    for (std::byte* next = outbox_->data(); !unsent_.empty();) next = post_parcel(next);
  }

  // Returns its end.
  std::byte* post_parcel(std::byte* parcel) {
    std::byte* end = parcel + sizeof(Label);
    for (; !unsent_.empty(); unsent_ = unsent_.subspan(1)) {
      const iovec& part = unsent_.front();
      if (part.iov_len >= kShortestLongPart || end - parcel + part.iov_len > kParcelRoom) break;
      end = std::copy_n(static_cast<const std::byte*>(part.iov_base), part.iov_len, end);
    }
    const size_t next = unsent_.empty() ? 0 : std::min(unsent_.front().iov_len, kLongestLongPart);
    const Label label{uint32_t(end - parcel - sizeof(Label)), uint32_t(next >= kShortestLongPart ? next : 0)};
    std::memcpy(parcel, &label, sizeof label);
    departures_.push_back(SuppliedTransfer::send(transport_, {parcel, end}, peer_, Channel::data, outbox_));
    if (label.announced == 0) return end;
    const std::span part(static_cast<const std::byte*>(unsent_.front().iov_base), label.announced);
    departures_.push_back(SuppliedTransfer::send(transport_, part, peer_, Channel::data));
    consume(unsent_, part.size());
    return end;
  }

  [[nodiscard]] bool arrives_directly() const { return announced_ != 0 && announced_ <= unfilled_.size(); }

  void post_arrival() {
    if (!arrives_directly()) inbox_.resize(std::max({inbox_.size(), announced_, kParcelRoom}));
    const std::span room = arrives_directly() ? unfilled_.first(announced_) : std::span(inbox_);
    arrival_ = SuppliedTransfer::receive(transport_, room, peer_, Channel::data);
  }

  void take_arrival() {
    if (arrives_directly()) {
      unfilled_ = unfilled_.subspan(std::exchange(announced_, 0));
    } else if (announced_ != 0) {
      unread_ = std::span(inbox_).first(std::exchange(announced_, 0));
    } else {
      Label label{};
      std::memcpy(&label, inbox_.data(), sizeof label);
      if (label.bytes > kParcelRoom - sizeof label || label.announced > kLongestLongPart)
        fail(UNISONO_SYSTEM_ERROR, "the caller's transport delivered a message that rank {} has not sent", peer_);
      unread_ = std::span(inbox_).subspan(sizeof label, label.bytes);
      announced_ = label.announced;
    }
  }

  const unisono_transport& transport_;
  int peer_;
  SuppliedBuffer outbox_;
  std::vector<SuppliedTransfer> departures_;
  size_t sent_ = 0;  // How many of them are over.
  std::vector<std::byte> inbox_;
  std::span<const std::byte> unread_;
  size_t announced_ = 0;
  SuppliedTransfer arrival_;
};

}  // namespace

std::unique_ptr<Link> open_supplied_link(const unisono_transport& transport, int peer) {
  return std::make_unique<SuppliedLink>(transport, peer);
}

}  // namespace unisono::impl
