#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "transport/backlog.h"
#include "transport/doorbells.h"
#include "transport/wire.h"

namespace unisono::impl {

// Names one rank of one communicator. It is random, so only the communicator's other ranks can send to it.
using EndpointId = uint64_t;

// Carries the links of all communicators between two processes over one wire, in frames. Any thread may use it, and
// whichever does moves the data of all.
//
// Each link may have only so much under way that its receiver has not taken, and a frame that nobody wants yet is set
// aside as soon as something behind it is wanted. So no link can hold up another. While only one is in use, nothing is
// set aside and nothing is copied.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  static constexpr size_t kCredit = 4 * kMiB;
  static constexpr size_t kLongestFrame = 512 * kKiB;

  struct LinkEnds {
    EndpointId own;
    EndpointId peer;
    int own_rank;
    int peer_rank;
    Doorbell doorbell;
  };

  // What the connection needs of its process.
  class Owner {
   public:
    virtual ~Owner() = default;
    [[nodiscard]] virtual bool has_endpoint(EndpointId endpoint) const = 0;
    // Why no connection can be made at present, if so.
    [[nodiscard]] virtual std::optional<Error> obstacle() const = 0;
    virtual void wake_monitor() const = 0;
  };

  explicit Connection(const Owner& owner) : owner_(owner) {}

  // Links can be opened before that, and are stuck until then.
  void attach(std::shared_ptr<Wire> wire);
  [[nodiscard]] bool is_attached() const { return attached_; }
  [[nodiscard]] bool is_broken() const { return broken_; }

  std::unique_ptr<Link> open(const LinkEnds& ends);
  // Drops what was set aside for an endpoint that the owner no longer has.
  void forget(EndpointId endpoint);

  // The rest is for the monitor thread.
  enum class Watch {
    none,
    later,      // Some link sleeps, but a caller is moving data, and rings for it too.
    descriptor  // Serve it when one of its interests is ready.
  };
  Watch watch();
  void add_interests(std::vector<pollfd>& interests);
  // Whether no caller has moved data since this was last asked.
  bool has_been_quiet() { return !stirred_.exchange(false, std::memory_order_relaxed); }
  bool is_backed_up();
  bool has_unsent_frames();
  // Moves all that can move.
  void serve();
  // For whoever else works on the wire.
  template <class Action>
  void with_wire(const Action& action) {
    const auto lock = lock_fairly();
    action();
    write(nullptr);
  }

 private:
  class SharedLink;

  struct FrameHeader {
    EndpointId to;
    uint32_t from;    // The rank and the lane.
    uint32_t bytes;   // That follow.
    uint64_t credit;  // For the link's other direction.
  };

  // What has arrived for a link, which need not be open yet.
  struct Inbox {
    Backlog backlog;
    size_t uncredited = 0;  // Announced by headers, and not yet given back as credit.
    SharedLink* link = nullptr;
  };

  std::unique_lock<std::mutex> lock_fairly();
  void note_news(SharedLink& link, bool& flag, const SharedLink* caller);
  void check_wire();
  void give_up(const char* problem);

  void enqueue(SharedLink& link);
  bool begin_frame();
  void write_frames(const SharedLink* caller);
  void write(const SharedLink* caller);

  size_t read_wire(std::span<std::byte> room, bool is_posted = false);
  bool read_header(const SharedLink* caller);
  size_t read_payload(const SharedLink* caller);
  template <class Wanted>
  void read(const SharedLink* caller, const Wanted& is_wanted);

  void withdraw(SharedLink& link);

  const Owner& owner_;
  std::mutex mutex_;
  std::atomic<int> contenders_ = 0;
  std::shared_ptr<Wire> wire_;
  std::string problem_;
  std::atomic<bool> attached_ = false;
  std::atomic<bool> broken_ = false;
  std::atomic<bool> stirred_ = false;
  std::atomic<bool> busy_ = false;
  std::atomic<int> armed_links_ = 0;

  std::deque<SharedLink*> senders_;  // They take turns, a frame each.
  FrameHeader out_header_{};
  size_t out_left_ = 0;  // Of the frame, with its header.
  SharedLink* out_link_ = nullptr;
  std::vector<std::byte> out_rest_;  // Of a frame whose link was cancelled.
  std::vector<iovec> out_parts_;
  uint64_t written_ = 0;

  std::map<std::pair<EndpointId, uint32_t>, Inbox> inboxes_;
  FrameHeader in_header_{};
  size_t in_header_bytes_ = 0;
  size_t in_left_ = 0;         // Of the frame's payload.
  Inbox* in_inbox_ = nullptr;  // None if the frame is for nobody.
  std::vector<std::byte> read_buffer_;
  std::span<std::byte> unread_;
};

}  // namespace unisono::impl
