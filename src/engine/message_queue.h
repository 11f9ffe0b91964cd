#pragma once

#include <deque>
#include <list>
#include <map>

#include "base/counters.h"
#include "engine/conversation.h"

namespace unisono::impl {

// Tagged sends and receives.
//
// A short message goes at once, as long as the receiver holds less than a window of this sender's. Any other is
// offered, and goes when its receive accepts it. So a message that nobody wants yet never blocks those behind it, and
// costs the receiver a bounded amount of memory.
class MessageQueue final : public Queue {
 public:
  MessageQueue(Channels& channels, const Health& health, Courier courier)
      : channels_(channels), health_(health), courier_(std::move(courier)) {}

  Counters& counters() { return counters_; }

  void add(Operation& operation) override { added_.push_back(&operation); }
  bool advance(Operations& finished) override;
  std::optional<Error> examine(Watchdog& watchdog, Seconds stalled) override;
  [[nodiscard]] const Call& current_call() const override { return current_; }
  void abandon(Operations& dropped) override;

 private:
  friend class Conversation;

  static constexpr size_t kWindowBytes = 64 * kKiB;
  static constexpr size_t kLongestShortMessage = 16 * kKiB;

  enum class Kind : uint8_t { short_message, offer, acceptance, data, credit };

  struct Envelope {
    Kind kind;
    uint8_t type;
    uint16_t on_gpu;  // The buffer of whoever offers or accepts.
    int32_t tag;
    uint64_t count;   // Or the bytes of a credit.
    uint64_t ticket;  // Ties an acceptance and its data to the offer.
  };

  struct Outgoing {
    Envelope envelope;
    Operation* sender = nullptr;  // Its data follows, and it is complete once that is out.
    size_t sent = 0;
  };

  struct Arrival {
    Envelope envelope{};
    std::vector<std::byte> data;
  };

  struct Peer {
    std::list<Operation*> active;  // Oldest first.
    std::deque<Outgoing> outgoing;
    std::map<uint64_t, Operation*> offered;
    uint64_t tickets = 0;
    size_t credit = kWindowBytes;

    std::multimap<int, Operation*> unmatched_receives;  // By tag. Equal keys keep their order.
    std::multimap<int, Arrival> unmatched_arrivals;
    std::map<uint64_t, Operation*> accepted;
    size_t owed = 0;
    Arrival incoming;
    std::span<std::byte> missing;  // Of the envelope, and then of its data.
    bool in_data = false;
  };

  void begin(Operation& operation);
  bool send(int rank, Peer& peer);
  bool receive(int rank, Peer& peer);
  static std::span<std::byte> open_envelope(int rank, Peer& peer);
  void close_envelope(Peer& peer);
  void match(Peer& peer, Operation& receive, const Arrival& arrival);
  void finish(Peer& peer, Operation& operation);
  Conversation& converse(Operation& operation);
  bool advance_conversations();

  Channels& channels_;
  const Health& health_;
  Courier courier_;
  Counters counters_;
  std::map<Operation*, Conversation> conversations_;
  std::deque<Operation*> added_;
  std::map<int, Peer> peers_;
  std::set<int> busy_;
  std::map<Operation*, std::list<Operation*>::iterator> places_;
  Operations* finished_ = nullptr;
  Call current_{Arguments{}};
};

}  // namespace unisono::impl
