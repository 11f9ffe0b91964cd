#pragma once

#include <map>

#include "paths/multicast/flow.h"
#include "paths/multicast/packet.h"
#include "transport/datagrams.h"
#include "transport/link.h"

namespace unisono::impl {

// One call's flows on one host: moves their packets and notes. All data stays in the call's buffer, so a repair needs
// no copy of it.
class Delivery final : private Flow::Wire {
 public:
  struct Block {
    int source;  // A host.
    std::span<std::byte> data;
  };

  struct Setting {
    Datagrams& datagrams;
    std::function<Link&(int host)> link_to;
    Pace& pace;
    uint64_t communicator;
    uint32_t round;
    size_t payload_bytes;
    int hosts;
    int self;
  };

  Delivery(Setting setting, std::vector<Block> blocks);

  Progress advance(Seconds now);
  // How many bytes from the start of a block are here.
  [[nodiscard]] size_t whole_bytes(size_t block) const { return packets_of(block, 0, flows_[block].whole()).size(); }
  [[nodiscard]] std::vector<int> awaited_hosts() const;

 private:
  // Later calls use the same link, so each side reads exactly up to the other's end note.
  struct Neighbour {
    std::deque<FlowNote> outgoing;
    std::vector<iovec> parts;
    size_t posted_notes = 0;  // The first of `outgoing`.
    FlowNote incoming{};
    enum class Reading : uint8_t { nothing, note, packets } reading = Reading::nothing;
    bool ended = false;
  };

  uint32_t multicast(uint16_t flow, uint32_t first, uint32_t count, uint16_t stride) override;
  void tell(int host, const FlowNote& note) override { neighbours_.at(host).outgoing.push_back(note); }

  [[nodiscard]] std::span<std::byte> packets_of(size_t block, uint64_t first, uint64_t count) const;
  [[nodiscard]] std::span<std::byte> payload_of(const FlowNote& note) const;
  void hear(std::string_view datagram, Seconds now);
  void read_notes(int host, Neighbour& neighbour, Seconds now);
  void write_notes(int host, Neighbour& neighbour);

  Setting setting_;
  std::vector<Block> blocks_;
  std::vector<Flow> flows_;
  std::map<int, Neighbour> neighbours_;
  std::vector<PacketHeader> headers_;
  std::vector<Datagrams::Outgoing> outgoing_;
  bool said_end_ = false;
  bool moved_ = false;
};

}  // namespace unisono::impl
