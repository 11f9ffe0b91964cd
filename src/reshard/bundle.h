#pragma once

#include "base/bytes.h"
#include "reshard/view.h"

namespace unisono::impl {

// All elements of one type that go from one rank to one set of ranks, laid end to end, as one of those ranks sees them.
// They go down a tree in pieces, so thousands of small tensors take few messages, and large ones little scratch.
struct Bundle {
  static constexpr size_t kPieceBytes = 256 * kKiB;
  static constexpr int kNoParent = -1;

  struct Segment {
    size_t start;  // In the bundle.
    size_t first;  // In the views.
    size_t count;
    View source;  // Only on the root,
    View target;  // and only on the others, unless the bundle stays on its root.
  };

  [[nodiscard]] size_t width() const { return kTypes[type].size; }
  [[nodiscard]] size_t piece_count() const { return divide_up(count * width(), kPieceBytes); }
  [[nodiscard]] bool is_root() const { return parent == kNoParent; }
  [[nodiscard]] bool stays() const { return is_root() && children.empty(); }

  unisono_type type{};
  size_t count = 0;
  std::vector<Segment> segments;
  int parent = kNoParent;
  std::vector<int> children;
};

class Piece {
 public:
  using Side = View Bundle::Segment::*;
  static constexpr Side kSource = &Bundle::Segment::source;
  static constexpr Side kTarget = &Bundle::Segment::target;

  // `number` is its place among the pieces of all ranks.
  Piece(const Bundle& bundle, size_t index, size_t number);

  [[nodiscard]] const Bundle& bundle() const { return *bundle_; }
  [[nodiscard]] size_t number() const { return number_; }
  [[nodiscard]] size_t bytes() const { return count_ * bundle_->width(); }

  // Where the user's array holds it just as it travels, or null.
  [[nodiscard]] std::byte* in_place(Side side) const;
  // The same if it can be, and otherwise `room`, with the elements in it.
  std::span<std::byte> fetch(Side side, std::byte* room) const;
  void read(Side side, std::byte* to) const;
  void write(const std::byte* from) const;

 private:
  template <class Visit>
  void for_each_part(const Visit& visit) const;

  const Bundle* bundle_;
  size_t number_;
  size_t start_;
  size_t count_;
  size_t first_segment_;
};

}  // namespace unisono::impl
