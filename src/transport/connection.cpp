#include "transport/connection.h"

#include <sched.h>

#include <climits>
#include <utility>

namespace unisono::impl {
namespace {

constexpr size_t kCreditStep = Connection::kCredit / 4;
// More than a socket holds. A reader that comes back stuck has thus seen all that had arrived when it began, on which
// the verdict about a rank that has left relies.
constexpr size_t kMostReadAtOnce = 64 * kMiB;
constexpr int kMostFramesWrittenAtOnce = 8;

uint32_t sender_code(int rank, Lane lane) { return uint32_t(rank * kLanes + size_t(lane)); }

}  // namespace

// All of its state is under the connection's lock, except what is posted and not tested yet.
class Connection::SharedLink final : public Link {
 public:
  SharedLink(std::shared_ptr<Connection> connection, const LinkEnds& ends)
      : owner_(std::move(connection)), connection_(*owner_), ends_(ends) {
    const auto lock = connection_.lock_fairly();
    inbox_ = &connection_.inboxes_[key()];
    inbox_->link = this;
  }

  ~SharedLink() override {
    const auto lock = connection_.lock_fairly();
    connection_.withdraw(*this);
    if (connection_.in_inbox_ == inbox_) connection_.in_inbox_ = nullptr;
    connection_.inboxes_.erase(key());
  }

  Progress test_send() override {
    const auto lock = connection_.lock_fairly();
    if (!sending_) consume(unsent_, 0);
    sending_ = !unsent_.empty();
    if (sending_ && credit_ == 0) connection_.read(this, [&] { return credit_ == 0; });
    connection_.enqueue(*this);
    connection_.write(this);
    return progress_of(!sending_, std::exchange(has_sent_, false));
  }

  Progress test_receive() override {
    const auto lock = connection_.lock_fairly();
    receiving_ = !unfilled_.empty();
    if (receiving_ && !inbox_->backlog.empty()) fill(inbox_->backlog.take(unfilled_), this);
    connection_.read(this, [&] { return receiving_; });
    // The credit; or the frame of a link that sleeps, and for which this one may have read the wire's go-ahead.
    if (is_queued_ || connection_.out_link_ == this || connection_.armed_links_ != 0) connection_.write(this);
    return progress_of(!receiving_, std::exchange(has_received_, false));
  }

  void cancel() noexcept override {
    const auto lock = connection_.lock_fairly();
    connection_.withdraw(*this);
    Link::cancel();
  }

  void arm() override {
    const auto lock = connection_.lock_fairly();
    if (!(sending_ || receiving_) || std::exchange(is_armed_, true)) return;
    ++connection_.armed_links_;
    connection_.busy_ = false;
    connection_.owner_.wake_monitor();
  }

  // It reads too, since two ranks that leave at once may each have filled the other's socket.
  bool delivered() override {
    const auto lock = connection_.lock_fairly();
    if (!connection_.wire_) return true;
    connection_.wire_->acknowledge();
    if (connection_.wire_->unacknowledged() <= connection_.written_ - written_up_to_) return true;
    connection_.read(this, [] { return true; });
    return connection_.broken_;
  }

  [[nodiscard]] std::optional<Error> problem() const override {
    if (!connection_.attached_) return connection_.owner_.obstacle();
    if (!connection_.broken_) return std::nullopt;
    const auto lock = connection_.lock_fairly();
    return Error(UNISONO_RANK_LOST, connection_.problem_);
  }

 private:
  friend class Connection;

  [[nodiscard]] std::pair<EndpointId, uint32_t> key() const {
    return {ends_.own, sender_code(ends_.peer_rank, ends_.doorbell.lane)};
  }
  [[nodiscard]] bool has_frame() const { return (sending_ && credit_ != 0) || owed_ >= kCreditStep; }

  void fill(size_t bytes, const SharedLink* caller) {
    unfilled_ = unfilled_.subspan(bytes);
    receiving_ = !unfilled_.empty();
    owed_ += bytes;
    connection_.note_news(*this, has_received_, caller);
    if (owed_ >= kCreditStep) connection_.enqueue(*this);
  }

  std::shared_ptr<Connection> owner_;
  Connection& connection_;
  LinkEnds ends_;
  Inbox* inbox_;
  size_t credit_ = kCredit;
  size_t owed_ = 0;
  uint64_t written_up_to_ = 0;  // Where this link's latest data ends on the wire.
  bool sending_ = false;
  bool receiving_ = false;
  bool has_sent_ = false;
  bool has_received_ = false;
  bool is_queued_ = false;
  bool is_armed_ = false;
};

// A thread that spins on a link would otherwise take the lock again before a waiting one has woken.
std::unique_lock<std::mutex> Connection::lock_fairly() {
  if (contenders_.load(std::memory_order_relaxed) != 0) sched_yield();
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  ++contenders_;
  lock.lock();
  --contenders_;
  return lock;
}

// `caller` is null on the monitor thread.
void Connection::note_news(SharedLink& link, bool& flag, const SharedLink* caller) {
  flag = true;
  if (caller != nullptr) {
    stirred_.store(true, std::memory_order_relaxed);
    busy_.store(true, std::memory_order_relaxed);
  }
  if (std::exchange(link.is_armed_, false)) --armed_links_;
  if (&link != caller) link.ends_.doorbell.ring();
}

void Connection::check_wire() {
  if (broken_) return;
  problem_ = wire_->problem();
  if (!problem_.empty()) broken_ = true;
}

void Connection::give_up(const char* problem) {
  if (wire_) {
    wire_->let_go_of_sent();
    wire_->let_go_of_room();
  }
  wire_.reset();
  broken_ = true;
  problem_ = problem;
}

void Connection::attach(std::shared_ptr<Wire> wire) {
  const auto lock = lock_fairly();
  wire_ = std::move(wire);
  read_buffer_.resize(4 * kKiB);
  attached_ = true;
}

std::unique_ptr<Link> Connection::open(const LinkEnds& ends) {
  return std::make_unique<SharedLink>(shared_from_this(), ends);
}

void Connection::forget(EndpointId endpoint) {
  const auto lock = lock_fairly();
  auto entry = inboxes_.lower_bound({endpoint, 0});
  for (; entry != inboxes_.end() && entry->first.first == endpoint; entry = inboxes_.erase(entry)) {
    if (in_inbox_ != &entry->second) continue;
    if (wire_) wire_->let_go_of_room();
    in_inbox_ = nullptr;
  }
}

// The header of a frame that is half out has promised its length, and the frames of other links come behind it. So its
// rest must follow, and as a copy of the real data: the receiver may not know of the failure yet.
void Connection::withdraw(SharedLink& link) {
  if (wire_ && link.receiving_ && in_inbox_ == link.inbox_) wire_->let_go_of_room();
  if (out_link_ == &link) {
    if (wire_) wire_->let_go_of_sent();
    out_link_ = nullptr;
    const size_t payload = std::min<size_t>(out_left_, out_header_.bytes);
    try {
      out_rest_.clear();
      for (const iovec& part : payload != 0 ? link.unsent_ : std::span<iovec>()) {
        const auto* const first = static_cast<const std::byte*>(part.iov_base);
        out_rest_.insert(out_rest_.end(), first, first + std::min(part.iov_len, payload - out_rest_.size()));
      }
    } catch (const std::bad_alloc&) {
      give_up("out of memory");
    }
  }
  if (std::exchange(link.is_queued_, false)) std::erase(senders_, &link);
  if (std::exchange(link.is_armed_, false)) --armed_links_;
  link.sending_ = link.receiving_ = false;
}

void Connection::enqueue(SharedLink& link) {
  if (link.is_queued_ || out_link_ == &link || !link.has_frame()) return;
  senders_.push_back(&link);
  link.is_queued_ = true;
}

bool Connection::begin_frame() {
  if (senders_.empty()) return false;
  SharedLink& link = *senders_.front();
  senders_.pop_front();
  link.is_queued_ = false;
  size_t bytes = 0;
  if (link.sending_) {
    for (const iovec& part : link.unsent_.first(std::min<size_t>(link.unsent_.size(), IOV_MAX - 1)))
      bytes += part.iov_len;
  }
  bytes = std::min({bytes, link.credit_, kLongestFrame});
  link.credit_ -= bytes;
  link.inbox_->uncredited -= link.owed_;
  out_header_ = {link.ends_.peer, sender_code(link.ends_.own_rank, link.ends_.doorbell.lane), uint32_t(bytes),
                 std::exchange(link.owed_, 0)};
  out_left_ = sizeof out_header_ + bytes;
  out_link_ = &link;
  return true;
}

void Connection::write_frames(const SharedLink* caller) {
  for (int frames = 0; wire_ && frames < kMostFramesWrittenAtOnce && (out_left_ != 0 || begin_frame()); ++frames) {
    const size_t payload = std::min<size_t>(out_left_, out_header_.bytes);
    const size_t header = out_left_ - payload;
    out_parts_.clear();
    if (header != 0) out_parts_.push_back({reinterpret_cast<std::byte*>(&out_header_ + 1) - header, header});
    if (out_link_ == nullptr && payload != 0) out_parts_.push_back({&out_rest_[out_rest_.size() - payload], payload});
    for (size_t index = 0, left = out_link_ != nullptr ? payload : 0; left != 0; ++index) {
      const iovec& part = out_link_->unsent_[index];
      left -= out_parts_.emplace_back(iovec{part.iov_base, std::min(part.iov_len, left)}).iov_len;
    }

    const size_t bytes = out_link_ != nullptr ? wire_->send_in_place(out_parts_) : wire_->send(out_parts_);
    written_ += bytes;
    out_left_ -= bytes;
    if (out_link_ != nullptr && bytes > header) {
      consume(out_link_->unsent_, bytes - header);
      out_link_->sending_ = !out_link_->unsent_.empty();
      out_link_->written_up_to_ = written_;
      note_news(*out_link_, out_link_->has_sent_, caller);
    }
    if (out_left_ != 0) return check_wire();
    if (SharedLink* const link = std::exchange(out_link_, nullptr)) enqueue(*link);
  }
}

// A wire reads ahead while it sends, and may have to be read before it can.
void Connection::write(const SharedLink* caller) {
  write_frames(caller);
  const auto is_held_up = [&] { return out_left_ != 0 && wire_ && wire_->needs_reading(); };
  const bool was_held_up = is_held_up();
  read(caller, is_held_up);
  if (was_held_up && !is_held_up()) write_frames(caller);
}

// Short reads go through a buffer, so that a header and a small payload take one system call.
size_t Connection::read_wire(std::span<std::byte> room, bool is_posted) {
  if (unread_.empty()) {
    if (room.size() >= read_buffer_.size())
      return is_posted ? wire_->receive_in_place(room.data(), room.size()) : wire_->receive(room.data(), room.size());
    unread_ = std::span(read_buffer_).first(wire_->receive(read_buffer_.data(), read_buffer_.size()));
  }
  const size_t bytes = std::min(room.size(), unread_.size());
  copy_plain(room.data(), unread_.data(), bytes);
  unread_ = unread_.subspan(bytes);
  return bytes;
}

// Returns whether anything was there.
bool Connection::read_header(const SharedLink* caller) {
  const size_t bytes = read_wire(std::as_writable_bytes(std::span(&in_header_, 1)).subspan(in_header_bytes_));
  in_header_bytes_ += bytes;
  if (in_header_bytes_ < sizeof in_header_) return bytes != 0;
  in_header_bytes_ = 0;
  in_left_ = in_header_.bytes;

  // An endpoint is known before any rank may send to it. So one that is not has left, and its frames are dropped.
  const std::pair key{in_header_.to, in_header_.from};
  const auto found = inboxes_.find(key);
  in_inbox_ = found != inboxes_.end() ? &found->second : nullptr;
  if (in_inbox_ == nullptr && owner_.has_endpoint(in_header_.to)) in_inbox_ = &inboxes_[key];
  if (in_inbox_ == nullptr) return true;

  // Credit can also come for a link that has just been closed, while its endpoint is still there.
  SharedLink* const link = in_inbox_->link;
  in_inbox_->uncredited += in_left_;
  if (in_inbox_->uncredited > kCredit || (link != nullptr && in_header_.credit > kCredit - link->credit_)) {
    give_up("the peer sent a malformed frame");
    return false;
  }
  if (link == nullptr || in_header_.credit == 0) return true;
  const bool was_starved = link->sending_ && link->credit_ == 0;
  link->credit_ += in_header_.credit;
  if (was_starved) note_news(*link, link->has_sent_, caller);
  enqueue(*link);
  return true;
}

size_t Connection::read_payload(const SharedLink* caller) {
  size_t bytes = 0;
  if (in_inbox_ == nullptr) {
    std::array<std::byte, 16 * kKiB> dropped;
    bytes = read_wire(std::span(dropped).first(std::min(in_left_, dropped.size())));
  } else if (SharedLink* const link = in_inbox_->link; link != nullptr && link->receiving_) {
    // A receive empties the backlog before it counts as under way, so this keeps the order.
    bytes = read_wire(link->unfilled_.first(std::min(in_left_, link->unfilled_.size())), true);
    if (bytes != 0) link->fill(bytes, caller);
  } else {
    bytes = read_wire(in_inbox_->backlog.room(in_left_));
    in_inbox_->backlog.grow(bytes);
  }
  in_left_ -= bytes;
  return bytes;
}

// What is in the buffer wakes no descriptor, so it is handed out in full as long as some link may go to sleep for it.
template <class Wanted>
void Connection::read(const SharedLink* caller, const Wanted& is_wanted) {
  const auto may_be_missed = [&] { return armed_links_ != 0 && (!unread_.empty() || wire_->holds_input()); };
  for (size_t total = 0; wire_ && (is_wanted() ? total < kMostReadAtOnce : may_be_missed());) {
    const size_t bytes = in_left_ != 0 ? read_payload(caller) : sizeof in_header_ * size_t{read_header(caller)};
    if (bytes == 0) return check_wire();
    total += bytes;
  }
}

Connection::Watch Connection::watch() {
  if (armed_links_ == 0 || !attached_ || broken_) return Watch::none;
  return busy_.exchange(false) ? Watch::later : Watch::descriptor;
}

void Connection::add_interests(std::vector<pollfd>& interests) {
  const auto lock = lock_fairly();
  if (wire_) wire_->add_interests(interests, out_left_ != 0 || !senders_.empty());
}

bool Connection::is_backed_up() {
  const auto lock = lock_fairly();
  return wire_ && wire_->is_backed_up();
}

bool Connection::has_unsent_frames() {
  const auto lock = lock_fairly();
  return out_left_ != 0 || !senders_.empty();
}

void Connection::serve() {
  const auto lock = lock_fairly();
  read(nullptr, [] { return true; });
  write(nullptr);
  if (!broken_) return;
  for (auto& [key, inbox] : inboxes_) {
    if (inbox.link != nullptr) inbox.link->ends_.doorbell.ring();
  }
}

}  // namespace unisono::impl
