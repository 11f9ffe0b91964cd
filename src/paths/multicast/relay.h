#pragma once

#include <algorithm>

#include "engine/channels.h"

namespace unisono::impl {

// Passes blocks of memory, in their order, between this rank and others of its host.
class Relay {
 public:
  using Parts = std::vector<std::span<std::byte>>;

  explicit Relay(Channels& channels) : channels_(channels) {}

  void receive(int rank, Parts parts) { incoming_.push_back({rank, std::move(parts)}); }
  void send(int rank, Parts parts) { outgoing_.push_back({rank, std::move(parts)}); }

  // Sends no more than the first `ready` bytes, nor more than it has received. Returns whether anything moved.
  bool advance(size_t ready = SIZE_MAX) {
    bool moved = false;
    for (Stream& stream : incoming_) {
      moved |= stream.step(SIZE_MAX, [&](std::span<std::byte> room) {
        return channels_.to(stream.rank).receive(room.data(), room.size());
      });
      ready = std::min(ready, stream.total);
    }
    for (Stream& stream : outgoing_) {
      moved |= stream.step(ready, [&](std::span<std::byte> data) {
        const iovec part{data.data(), data.size()};
        return channels_.to(stream.rank).send({&part, 1});
      });
    }
    return moved;
  }

  [[nodiscard]] std::vector<int> awaited() const {
    std::vector<int> ranks;
    for (const std::vector<Stream>* streams : {&incoming_, &outgoing_}) {
      for (const Stream& stream : *streams) {
        if (stream.index < stream.parts.size()) ranks.push_back(stream.rank);
      }
    }
    return ranks;
  }

 private:
  struct Stream {
    template <class Move>
    bool step(size_t limit, const Move& move) {
      const size_t before = total;
      for (; index < parts.size(); ++index) {
        std::span<std::byte>& part = parts[index];
        const size_t wanted = std::min(part.size(), limit - total);
        const size_t bytes = wanted != 0 ? move(part.first(wanted)) : 0;
        total += bytes;
        part = part.subspan(bytes);
        if (!part.empty()) break;
      }
      return total != before;
    }

    int rank;
    Parts parts;
    size_t index = 0;
    size_t total = 0;
  };

  Channels& channels_;
  std::vector<Stream> incoming_;
  std::vector<Stream> outgoing_;
};

}  // namespace unisono::impl
