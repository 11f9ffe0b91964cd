#pragma once

#include <numeric>

#include "base/bytes.h"
#include "base/call.h"
#include "plans/plan.h"

namespace unisono::impl {

// Where a plan's blocks lie in a call's buffers.
class Geometry {
 public:
  struct Place {
    size_t offset;  // In bytes.
    size_t items;
  };

  void prepare(const Call& call, int ranks, int plan_blocks, size_t item_bytes) {
    call_ = &call;
    item_bytes_ = item_bytes;
    const CollectiveInfo& collective = info(call.collective);
    cut_ = collective.in == Extent::one_block && collective.out == Extent::one_block;
    items_ = call.block_bytes() / item_bytes;
    plan_blocks_ = plan_blocks;
    ranks_ = ranks;
    items_per_cut_ = divide_up(items_, plan_blocks);
    in_.prepare(collective.in, call.in_blocks, ranks);
    out_.prepare(collective.out, call.out_blocks, ranks);
  }

  // The output's block from `sender` turns out to have only so many items.
  void shorten_output(int sender, size_t items) {
    if (out_.counts == nullptr) {
      items_ = items;
      return;
    }
    if (out_.counts != shortened_.data()) shortened_.assign(out_.counts, out_.counts + ranks_);
    shortened_[sender] = items;
    out_.counts = shortened_.data();
  }

  [[nodiscard]] int ranks() const { return ranks_; }

  // None where this rank does not use the buffer.
  [[nodiscard]] int block_count(Buffer buffer) const {
    const bool is_input = buffer == Buffer::input;
    const CollectiveInfo& collective = info(call_->collective);
    if ((is_input ? call_->in : call_->out) == nullptr) return 0;
    return cut_ ? plan_blocks_ : int(impl::block_count(is_input ? collective.in : collective.out, ranks_));
  }

  // The items of a block from `first` on, and at most `most` of them.
  [[nodiscard]] Place chunk(const Slice& slice, size_t first, size_t most) const {
    const Place place = of(slice);
    return {place.offset + first * item_bytes_, std::min(most, place.items - std::min(first, place.items))};
  }

  // Scratch has a length but no offset.
  [[nodiscard]] Place of(const Slice& slice) const {
    if (slice.buffer == Buffer::none) return {0, 0};
    if (cut_) {
      const size_t first = std::min(items_, slice.block * items_per_cut_);
      return {first * item_bytes_, std::min(items_per_cut_, items_ - first)};
    }
    const bool like_input = slice.buffer == Buffer::input || (slice.buffer == Buffer::scratch && in_.has_blocks);
    const Side& side = like_input ? in_ : out_;
    if (side.counts == nullptr) return {side.has_blocks ? slice.block * call_->block_bytes() : 0, items_};
    return {side.offsets[slice.block] * call_->element_size(),
            side.counts[slice.block] * call_->element_size() / item_bytes_};
  }

 private:
  struct Side {
    void prepare(Extent extent, const Blocks& blocks, int ranks) {
      has_blocks = extent == Extent::block_per_rank;
      counts = blocks.counts;
      offsets = blocks.offsets;
      if (counts == nullptr || offsets != nullptr) return;
      packed.resize(ranks);
      std::exclusive_scan(counts, counts + ranks, packed.begin(), size_t{0});
      offsets = packed.data();
    }

    bool has_blocks = false;
    const size_t* counts = nullptr;
    const size_t* offsets = nullptr;
    std::vector<size_t> packed;
  };

  const Call* call_ = nullptr;
  size_t item_bytes_ = 1;
  bool cut_ = false;  // The plan, not the collective, divides the buffers into blocks.
  size_t items_ = 0;
  int ranks_ = 1;
  int plan_blocks_ = 1;
  size_t items_per_cut_ = 0;
  Side in_;
  Side out_;
  std::vector<size_t> shortened_;
};

}  // namespace unisono::impl
