#pragma once

#include <set>

#include "engine/kernel_copies.h"
#include "engine/message_clocks.h"
#include "engine/message_port.h"
#include "engine/rendezvous.h"

namespace unisono::impl {

// Even an empty message takes up room at the receiver.
inline size_t eager_cost(size_t bytes) { return std::max<size_t>(bytes, 1); }

// In a map by tag and ticket.
template <class Map>
auto find_first(Map& by_tag, int tag) {
  const auto first = by_tag.lower_bound({tag, 0});
  return first != by_tag.end() && first->first.first == tag ? first : by_tag.end();
}

inline bool fits(const Envelope& envelope, const Call& receive) {
  return envelope.count == receive.count && envelope.type == receive.type;
}

inline bool is_from_any_source(const Call& call) { return call.peer == UNISONO_ANY_SOURCE; }

// Tagged sends and receives.
//
// A short message is eager: it goes at once, as long as the receiver holds little of this sender's. Any other says that
// it is ready, and goes when its receive clears it. So a message that nobody wants yet never blocks those behind it,
// and costs the receiver a bounded amount of memory. Within a host, a medium message is eager too if the ring has room.
// Those have credit of their own, so that they never make a short one wait.
class MessageQueue final : public Queue {
 public:
  MessageQueue(Links& links, const Membership& membership, Usage kernel_copy, GpuProtocol gpu_protocol)
      : links_(links),
        membership_(membership),
        gpu_protocol_(std::move(gpu_protocol)),
        kernel_(membership, kernel_copy) {}

  Counters& counters() { return counters_; }

  // Any thread may call these two. See LocalRanks::plead_with.
  void note_pleas() { has_pleas_ = true; }
  [[nodiscard]] bool has_pleas() const { return has_pleas_.load(std::memory_order_relaxed); }

  // From here on it can time out.
  void start_clock(Operation& operation) {
    if (operation.message.is_in_flight) clocks_.start(operation);
  }
  [[nodiscard]] bool has_unsent() const;

  // Takes back a receive on host memory that no message has reached. Returns whether it was one.
  bool withdraw(Operation& receive);

  // For eager messages within the host, which then need no request. The second moves those that are done to `passed`.
  enum class Attempt : uint8_t { done, not_yet, no_way };
  Attempt pass_directly(const Call& call);
  Attempt pass_directly(std::list<Operation>& group, std::list<Operation>& passed);

  void add(Operation& operation) override;
  bool advance(Operations& finished) override;
  void examine(Watchdog& watchdog, Operations& finished) override;
  [[nodiscard]] Seconds longest_nap(Seconds stalled) const override;
  [[nodiscard]] bool has_chores() const override { return !busy_.empty(); }
  [[nodiscard]] const Call& current_call() const override { return current_; }
  bool abandon(Operations& dropped) override;

 private:
  friend class Rendezvous;

  static constexpr size_t kLongestEager = 16 * kKiB;
  static constexpr size_t kPromisedBytes = 64 * kKiB;
  // Credit comes back in lumps, so a sender counts up to one lump as unreceived that is not.
  static constexpr size_t kCreditLump = 32 * kKiB;
  static constexpr size_t kEagerLimit = kPromisedBytes + kCreditLump;

  static constexpr size_t kLongestMedium = 64 * kKiB;
  static constexpr size_t kMediumLimit = 4 * kLongestMedium;

  // The kernel is slow to copy lines that are still in the sender's cache, and holds the thread for a whole message.
  static constexpr size_t kShortestOffer = 512 * kKiB;
  static constexpr size_t kLongestOffer = 4 * kMiB;

  struct Arrival {
    Envelope envelope{};
    std::vector<std::byte> data;
    uint64_t turn = 0;  // Of the ranks' first arrivals with a tag, a receive from any source takes the lowest.
  };

  // By tag and ticket, so that each tag's are in their order.
  template <class Value>
  using ByTag = std::map<std::pair<int, uint64_t>, Value>;

  struct PeerQueue {
    PeerQueue(int peer_rank, bool on_this_host, Link& link) : rank(peer_rank), is_local(on_this_host), port(link) {}

    [[nodiscard]] bool listens() const { return !active.empty() || since_plea; }

    int rank;
    bool is_local;
    MessagePort port;
    std::list<Operation*> active;  // Oldest first.
    bool is_busy = false;
    bool is_gone = false;
    std::optional<Stopwatch> stalled;
    std::optional<Stopwatch> since_plea;
    uint64_t long_moves = 0;

    uint64_t sends = 0;
    size_t active_sends = 0;
    ByTag<Operation*> uncleared_sends;
    std::map<uint64_t, int> awaiting_credit;  // The tags of the short ones among them, by ticket.
    size_t unreceived = 0;
    size_t unreceived_medium = 0;

    ByTag<Operation*> unmatched_receives;
    ByTag<Arrival> unmatched_arrivals;
    std::map<uint64_t, Operation*> cleared_receives;  // By the sender's ticket.
    size_t owed = 0;
    size_t owed_medium = 0;
    std::span<std::byte> incoming;  // The data behind the envelope that is being read: at its receive, or else here.
    std::vector<std::byte> unexpected;
  };

  // What receives from any source need. Once one is matched, it is an ordinary receive from its sender.
  struct AnySource {
    ByTag<Operation*> unmatched;
    bool hears_all = false;  // Every rank that may have sent is read, whether or not a call names it.
    std::optional<uint64_t> connections_seen;
    int departed = 0;  // So many of the ranks that follow this one are known to have left.
    Stopwatch since_departure;
    bool awaits_news = false;  // Of the next one. That may ring no doorbell.
  };

  PeerQueue& peer_queue(int rank) {
    return latest_peer_ != nullptr && latest_peer_->rank == rank ? *latest_peer_ : find_peer_queue(rank);
  }
  PeerQueue& find_peer_queue(int rank);
  [[nodiscard]] bool listens_to(const PeerQueue& peer) const { return peer.listens() || any_source_.hears_all; }
  void keep_busy(PeerQueue& peer);
  PeerQueue* queue_for_passing(const Call& call);
  static bool put_eagerly(PeerQueue& peer, const Call& call, uint64_t ticket);
  static std::span<const std::byte> peek_past_credit(PeerQueue& peer);
  bool send_directly(const Call& call);
  [[nodiscard]] bool can_receive_directly(const PeerQueue& peer, int tag) const;
  bool receive_directly(PeerQueue& peer, const Call& call, const Envelope& envelope);
  void count(const Call& call, bool on_host);
  static void owe_credit(PeerQueue& peer, size_t bytes);
  void begin(Operation& operation);
  void enlist(PeerQueue& peer, Operation& operation);
  void begin_send(PeerQueue& peer, Operation& send);
  void send_eagerly(PeerQueue& peer, Operation& send, Envelope::Kind kind);
  void finish(PeerQueue& peer, Operation& operation);

  bool exchange(PeerQueue& peer);
  std::span<std::byte> open_envelope(PeerQueue& peer, const Envelope& envelope) const;
  void close_envelope(PeerQueue& peer, const Envelope& envelope);
  void take_arrival(PeerQueue& peer, const Envelope& envelope);
  [[nodiscard]] static bool book_credit(PeerQueue& peer, const Envelope& envelope);
  void take_credit(PeerQueue& peer, const Envelope& envelope);
  void take_clearance(PeerQueue& peer, const Envelope& envelope);
  void take_late_eager(PeerQueue& peer, const Envelope& envelope);
  void match(PeerQueue& peer, Operation& receive, const Envelope& envelope, std::span<const std::byte> data);
  bool fetch(PeerQueue& peer, Operation& receive, const Envelope& envelope, std::span<const std::byte> data);
  void deliver(PeerQueue& peer, Operation& receive, std::span<const std::byte> data);

  void begin_from_any_source(Operation& receive);
  [[nodiscard]] bool any_source_is_first(const PeerQueue& peer, int tag) const;
  void match_with_source(PeerQueue& peer, Operation& receive, const Envelope& envelope,
                         std::span<const std::byte> data);
  bool listen_to_all();
  bool have_all_left();
  void examine_any_source(const Watchdog& watchdog, Operations& finished);
  [[nodiscard]] std::vector<int> possible_sources(const Call& call, Seconds stalled) const;
  [[nodiscard]] std::string describe_unwanted_arrival() const;

  Rendezvous& rendezvous_of(Operation& operation);
  bool advance_rendezvous();

  [[nodiscard]] const Operation* first_that_awaits(const PeerQueue& peer) const;
  void examine_peer(PeerQueue& peer, const Watchdog& watchdog);
  void check_time(const Call& call, Watchdog& watchdog, Seconds stalled, Seconds last_stall);
  uint64_t sample_progress(const Operation& operation);

  Links& links_;
  const Membership& membership_;
  GpuProtocol gpu_protocol_;
  KernelCopies kernel_;
  Counters counters_;
  std::atomic<bool> has_pleas_ = false;
  std::vector<Operation*> added_;
  std::map<int, PeerQueue> peers_;
  PeerQueue* latest_peer_ = nullptr;
  std::vector<PeerQueue*> busy_;
  uint64_t receives_ = 0;
  uint64_t turns_ = 0;
  AnySource any_source_;
  std::map<Operation*, Rendezvous> rendezvous_;
  MessageClocks clocks_;
  Operations* finished_ = nullptr;
  Call current_{Arguments{.collective = Collective::receive}};
};

}  // namespace unisono::impl
