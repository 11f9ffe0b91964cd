#pragma once

#include <algorithm>
#include <list>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "cpu/copies.h"

namespace unisono::impl {

// Bytes that have arrived before their receive was posted. It holds no memory while it is empty.
class Backlog {
 public:
  [[nodiscard]] bool empty() const { return bytes_ == 0; }

  // Some room for the next of `expected` bytes. Say how much of it was used with grow().
  std::span<std::byte> room(size_t expected) {
    constexpr size_t kLongestChunk = 64 * kKiB;
    if (chunks_.empty() || chunks_.back().filled == chunks_.back().data.size())
      chunks_.push_back({std::vector<std::byte>(std::min(expected, kLongestChunk))});
    const std::span<std::byte> rest = std::span(chunks_.back().data).subspan(chunks_.back().filled);
    return rest.first(std::min(rest.size(), expected));
  }
  void grow(size_t bytes) {
    chunks_.back().filled += bytes;
    bytes_ += bytes;
  }

  // Returns how many bytes it has put there.
  size_t take(std::span<std::byte> room) {
    const size_t total = std::min(room.size(), bytes_);
    for (size_t done = 0; done < total;) {
      Chunk& chunk = chunks_.front();
      const size_t bytes = std::min(total - done, chunk.filled - chunk.taken);
      copy_plain(&room[done], &chunk.data[chunk.taken], bytes);
      done += bytes;
      chunk.taken += bytes;
      if (chunk.taken == chunk.filled) chunks_.pop_front();
    }
    bytes_ -= total;
    return total;
  }

 private:
  struct Chunk {
    std::vector<std::byte> data;
    size_t filled = 0;
    size_t taken = 0;
  };

  std::list<Chunk> chunks_;
  size_t bytes_ = 0;
};

}  // namespace unisono::impl
