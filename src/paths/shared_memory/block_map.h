#pragma once

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/call.h"

namespace unisono::impl {

struct Span {
  size_t offset;
  size_t bytes;
};

// Part `index` of `total` bytes that are cut every `length` bytes; empty past the end.
inline Span part_of(size_t total, size_t length, size_t index) {
  const size_t offset = std::min(total, index * length);
  return {offset, std::min(length, total - offset)};
}

// What `block` has of `piece`, whose offset counts from the block's start.
inline Span clip(Span block, Span piece) {
  const size_t skipped = std::min(block.bytes, piece.offset);
  return {block.offset + skipped, std::min(piece.bytes, block.bytes - skipped)};
}

// The index of `rank` in a list of all ranks but `absent`.
inline int place_among_others(int rank, int absent) { return rank - (rank > absent ? 1 : 0); }

// Where each rank's block lies in a buffer, so that one algorithm serves a collective and its v-form. In a buffer of
// one block, that is every rank's.
class BlockMap {
 public:
  void describe(const Call& call, Extent extent, const Blocks& blocks, int ranks) {
    varies_ = blocks.counts != nullptr;
    if (varies_) return describe_varied(call.element_size(), blocks, ranks);
    longest_ = call.block_bytes();
    distance_ = extent == Extent::block_per_rank ? longest_ : 0;
    total_ = end_ = longest_ * block_count(extent, ranks);
  }

  void shorten(int rank, size_t bytes) { (varies_ ? spans_[rank].bytes : longest_) = bytes; }

  Span operator[](int rank) const { return varies_ ? spans_[rank] : Span{rank * distance_, longest_}; }
  [[nodiscard]] size_t longest() const { return longest_; }
  [[nodiscard]] size_t total() const { return total_; }
  [[nodiscard]] size_t end() const { return end_; }

 private:
  // In locals, since the compiler must assume that storing a span may change the members and the arguments.
  void describe_varied(size_t element, const Blocks blocks, int ranks) {
    spans_.resize(ranks);
    size_t longest = 0;
    size_t total = 0;
    size_t end = 0;
    for (size_t rank = 0; Span& span : spans_) {
      const size_t bytes = blocks.counts[rank] * element;
      // The offset of an empty block may be anything.
      const size_t offset = blocks.offsets != nullptr && bytes != 0 ? blocks.offsets[rank] * element : end;
      span = {offset, bytes};
      longest = std::max(longest, bytes);
      total += bytes;
      end = std::max(end, offset + bytes);
      ++rank;
    }
    std::tie(longest_, total_, end_) = std::tie(longest, total, end);
  }

  bool varies_ = false;
  size_t distance_ = 0;
  size_t longest_ = 0;
  size_t total_ = 0;
  size_t end_ = 0;
  std::vector<Span> spans_;
};

}  // namespace unisono::impl
