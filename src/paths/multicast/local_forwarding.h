#pragma once

#include <algorithm>

#include "engine/links.h"

namespace unisono::impl {

// Passes blocks of memory, in their order, between this rank and others of its host.
class LocalForwarding {
 public:
  using Parts = std::vector<std::span<std::byte>>;

  explicit LocalForwarding(Links& links) : links_(links) {}

  void receive(int rank, Parts parts) { incoming_.push_back({rank, std::move(parts)}); }
  void send(int rank, Parts parts) { outgoing_.push_back({rank, std::move(parts)}); }

  // Sends no more than the first `ready` bytes, nor more than it has received. Returns whether anything moved.
  bool advance(size_t ready = SIZE_MAX) {
    bool moved = false;
    for (Stream& stream : incoming_) {
      Link& link = links_.to(stream.rank);
      moved |= stream.step(
          SIZE_MAX, [&](std::span<std::byte> room) { link.post_receive(room); }, [&] { return link.test_receive(); });
      ready = std::min(ready, stream.total);
    }
    for (Stream& stream : outgoing_) {
      Link& link = links_.to(stream.rank);
      const auto post = [&](std::span<std::byte> data) {
        link.post_send({&(stream.part = {data.data(), data.size()}), 1});
      };
      moved |= stream.step(ready, post, [&] { return link.test_send(); });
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
    // In short pieces, since only whole ones are passed on.
    template <class Post, class Test>
    bool step(size_t limit, const Post& post, const Test& test) {
      constexpr size_t kLongestPiece = 32 * kKiB;
      for (bool moved = false;; moved = true) {
        while (index < parts.size() && parts[index].empty()) ++index;
        if (posted == 0) {
          if (index == parts.size() || total >= limit) return moved;
          posted = std::min({parts[index].size(), limit - total, kLongestPiece});
          post(parts[index].first(posted));
        }
        if (const Progress progress = test(); progress != Progress::done) return moved || progress == Progress::moved;
        parts[index] = parts[index].subspan(posted);
        total += std::exchange(posted, 0);
      }
    }

    int rank;
    Parts parts;
    size_t index = 0;
    size_t total = 0;
    size_t posted = 0;
    iovec part{};
  };

  Links& links_;
  std::vector<Stream> incoming_;
  std::vector<Stream> outgoing_;
};

}  // namespace unisono::impl
