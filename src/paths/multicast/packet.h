#pragma once

#include <optional>

#include "base/bytes.h"

namespace unisono::impl {

struct PacketHeader {
  uint64_t communicator;  // Random, and so unlike that of any other that shares the group.
  uint32_t round;         // Counts the communicator's multicast calls. Zero is the probe.
  uint16_t flow;
  uint16_t stride;  // Receivers acknowledge at each multiple of this.
  uint32_t index;
  uint32_t unused = 0;
};

struct Packet {
  PacketHeader header;
  std::string_view payload;
};

// Nothing, unless it belongs to this round of this communicator.
inline std::optional<Packet> parse_packet(std::string_view datagram, uint64_t communicator, uint32_t round) {
  if (datagram.size() < sizeof(PacketHeader)) return std::nullopt;
  Reader reader(datagram);
  const auto header = reader.take<PacketHeader>();
  if (header.communicator != communicator || header.round != round || header.stride == 0) return std::nullopt;
  return Packet{header, reader.rest()};
}

}  // namespace unisono::impl
