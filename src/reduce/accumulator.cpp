#include "reduce/accumulator.h"

#include "base/bytes.h"
#include "cpu/copies.h"

namespace unisono::impl {

Accumulator::Accumulator(const Call& call) : call_(call) {
  if (call.custom != nullptr) call_.custom = &(custom_ = *call.custom);
  combiner_.prepare(call_);
}

void Accumulator::reset(size_t first) {
  if (first > kMostParts)
    fail(UNISONO_INVALID_ARGUMENT, "the first part is {}, but there can be at most {}", first, kMostParts);
  std::ranges::move(nodes_, std::back_inserter(unused_));
  nodes_.clear();
  run_ = {int(first), int(first)};
}

void Accumulator::add(const std::byte* part) {
  constexpr size_t kTileBytes = 16 * kKiB;
  if (size_t(run_.end) == kMostParts) fail(UNISONO_INVALID_ARGUMENT, "there can be at most {} parts", kMostParts);
  Subtree grown{run_.end, run_.end + 1};
  size_t kept = nodes_.size();
  while (kept != 0 && nodes_[kept - 1].subtree.length() == grown.length() && (grown.first & grown.length()) != 0)
    grown.first = nodes_[--kept].subtree.first;

  // The result takes the place of the highest node that it joins, unless that is a part with narrower elements.
  const size_t items = call_.block_bytes() / combiner_.item_bytes(false);
  const size_t wide = combiner_.item_bytes(true);
  const bool has_place = kept < nodes_.size() && (nodes_[kept].is_partial() || wide == combiner_.item_bytes(false));
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  if (!has_place && unused_.empty()) unused_.push_back({{}, std::make_unique_for_overwrite<std::byte[]>(items * wide)});
  Node& home = has_place ? nodes_[kept] : unused_.back();

  if (kept == nodes_.size()) copy_plain(home.data.get(), part, call_.block_bytes());
  alignas(kCacheLine) std::array<std::byte, kTileBytes> tile;
  const size_t tile_items = std::max<size_t>(1, kTileBytes / wide);
  for (size_t done = 0; done < items && kept < nodes_.size(); done += tile_items) {
    Combiner::Operand right{const_cast<std::byte*>(part) + done * combiner_.item_bytes(false), false};
    for (size_t index = nodes_.size(); index-- > kept;) {
      const Node& node = nodes_[index];
      const Combiner::Operand left{node.data.get() + done * combiner_.item_bytes(node.is_partial()), node.is_partial()};
      std::byte* const between = wide <= kTileBytes ? tile.data() : left.data;
      const Combiner::Operand result{index == kept ? home.data.get() + done * wide : between, true};
      combiner_.reduce(std::array{left, right}, result, std::min(tile_items, items - done), 1);
      right = result;
    }
  }

  Node result{grown, std::move(home.data)};
  if (!has_place) unused_.pop_back();
  for (; nodes_.size() > kept; nodes_.pop_back()) {
    if (nodes_.back().data) unused_.push_back(std::move(nodes_.back()));
  }
  nodes_.push_back(std::move(result));
  ++run_.end;
}

}  // namespace unisono::impl
