// Reliable delivery of one source's packets to all hosts, as a state machine without I/O.
//
// The source multicasts numbered packets inside a window. The hosts also form a binomial tree under it, joined by
// reliable links. Acknowledgements are merged on their way up, so the source hears only from its children. A host that
// sees a gap asks its parent, which answers once it has those packets itself. A loss at the end shows no gap, so a
// source that has stopped tells down the tree how far it has come.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "base/time.h"

namespace unisono::impl {

// What neighbours in the tree tell each other.
struct FlowNote {
  enum class Kind : uint16_t {
    acknowledged,  // The subtree has all below `first`. Its worst member has had to ask for `count`.
    deaf,          // Some member of the subtree no longer hears the source.
    sent,          // What is missing below `first` will not come by itself. Only those below `count` were multicast.
    request,       // These two name a range. A repair's packets follow the note.
    repair,
    end,  // Of all flows of the call.
  };

  Kind kind;
  uint16_t flow;
  uint32_t first;
  uint32_t count;
};

// What a host learns about the network, and keeps from call to call. Windows are in packets.
struct Pace {
  uint32_t window;  // For all flows together.
  uint32_t most_window;
  Seconds least_round_trip = 1s;
  Seconds round_trip = 2ms;
  std::vector<uint32_t> unheard;  // By source: multicast packets missed since one was heard.
  bool deaf = false;
};

// The hosts next to `self` in the tree under `source`. The parent comes first, unless `self` is the source.
std::vector<int> tree_neighbours(int hosts, int source, int self);

class Flow {
 public:
  struct Shape {
    uint16_t id;
    int hosts;
    int source;
    int self;
    uint32_t packets;
    uint32_t rivals;  // How many flows share the window.
  };

  class Wire {
   public:
    virtual ~Wire() = default;
    // Returns how many it took.
    virtual uint32_t multicast(uint16_t flow, uint32_t first, uint32_t count, uint16_t stride) = 0;
    virtual void tell(int host, const FlowNote& note) = 0;
  };

  static constexpr uint32_t kLongestRepair = 64;

  Flow(const Shape& shape, Pace& pace, Wire& wire);

  // Returns whether the packet is new.
  bool hear(uint32_t index, uint16_t stride, Seconds now);
  // Returns false if no honest neighbour would say that.
  bool read(int from, const FlowNote& note, Seconds now);
  // Does what is due. `drained` promises that all packets which came before the latest note have been heard.
  void act(Seconds now, bool drained);

  // How many packets from the start are all here.
  [[nodiscard]] uint32_t whole() const { return whole_; }
  [[nodiscard]] bool is_done() const { return acknowledged_ == shape_.packets; }

 private:
  struct Range {
    uint32_t first;
    uint32_t end;
  };
  struct Child {
    int host;
    uint32_t acknowledged = 0;
    std::deque<Range> wanted;
  };

  [[nodiscard]] bool is_source() const { return shape_.self == shape_.source; }
  [[nodiscard]] uint32_t least_of_subtree() const;
  bool keep(uint32_t index);
  void announce(uint32_t end, uint32_t multicast);
  void count_unheard(uint32_t packets);
  void ask_for_gaps(uint32_t end);
  void repair(Child& child);
  void acknowledge();
  void adapt_window(Seconds now);
  void send(Seconds now);

  Shape shape_;
  Pace& pace_;
  Wire& wire_;
  int parent_ = -1;
  std::vector<Child> children_;
  std::vector<bool> present_;
  uint32_t whole_ = 0;
  uint32_t reached_ = 0;  // Beyond the highest packet that was heard, or on the source sent.
  uint32_t examined_ = 0;
  uint32_t announced_ = 0;
  uint32_t multicast_ = 0;  // How many of the announced packets were multicast.
  uint32_t acknowledged_ = 0;
  uint32_t own_losses_ = 0;
  uint32_t worst_losses_ = 0;
  uint16_t stride_ = UINT16_MAX;
  bool deaf_below_ = false;
  bool told_deaf_ = false;
  Seconds last_news_{};

  // The source times one packet at a time, and judges the stretch up to it.
  struct Stretch {
    uint32_t first;
    uint32_t end;
    uint32_t losses_before;
    Seconds sent_at;
  } stretch_{};
};

}  // namespace unisono::impl
