#pragma once

#include "base/subtrees.h"
#include "reduce/combiner.h"

namespace unisono::impl {

class Accumulator;

// Which rank holds which parts, and all that follows from it.
class Division {
 public:
  // Each rank's first part, and then their total, which is not zero.
  explicit Division(std::vector<int> cuts);

  [[nodiscard]] std::span<const int> cuts() const { return cuts_; }
  [[nodiscard]] int total() const { return cuts_.back(); }
  [[nodiscard]] std::span<const Subtree> subtrees() const { return subtrees_; }
  [[nodiscard]] std::span<const Subtree> subtrees_of(int rank) const {
    return subtrees().subspan(starts_[rank], starts_[rank + 1] - starts_[rank]);
  }
  [[nodiscard]] size_t most_subtrees() const { return most_subtrees_; }  // Of one rank.
  // Whether the ranks' subtrees are to each other as the ranks are in a reduction over ranks.
  [[nodiscard]] bool is_even() const { return is_even_; }
  [[nodiscard]] const JoinOrder& order() const { return order_; }

 private:
  std::vector<int> cuts_;
  std::vector<Subtree> subtrees_;
  std::vector<size_t> starts_;
  size_t most_subtrees_ = 0;
  JoinOrder order_;
  bool is_even_;
};

// What a rank tells the others of its parts.
struct Holding {
  static constexpr int kAnywhere = -1;

  int count;
  int first = kAnywhere;  // Only an accumulator has had to know.
};
Holding holding_of(const Call& call);

// The arithmetic of a reduction over parts, for every path. It works on a piece at a time: `items` items of each part,
// from item `first` on.
//
// A call begins with the division of an earlier one. A rank whose parts do not fit it is in doubt, and tells the others
// so with the first that it sends.
class PartReducer {
 public:
  using Targets = std::span<std::byte* const>;

  // Both live for as long as it is used.
  void prepare(const Call& call, const Division& division, int rank, int ranks);

  [[nodiscard]] const Division& division() const { return *division_; }
  [[nodiscard]] size_t partial_bytes() const { return combiner_.item_bytes(true); }
  [[nodiscard]] size_t output_bytes() const { return combiner_.output_bytes(); }
  [[nodiscard]] size_t block_items() const { return block_items_; }

  [[nodiscard]] bool fits() const { return fits_; }
  // Whether two calls of a kernel are all that it takes: one over this rank's parts, and one over the ranks.
  [[nodiscard]] bool is_plain_and_even() const {
    return is_plain_ && fits_ && division_->is_even() && call_->parts.held > 1 && block_items_ != 0;
  }
  [[nodiscard]] bool is_in_doubt() const { return is_in_doubt_; }
  void share_doubt() { is_in_doubt_ = true; }

  // One of this rank's parts that is a subtree by itself, or begins one.
  [[nodiscard]] std::byte* part(int number, size_t first) const;
  // One of this rank's subtrees of several parts, as partial results.
  void fold(Subtree subtree, size_t first, size_t items, std::byte* target) {
    fold(subtree, first, items, {&target, 1}, true);
  }

  // A parcel has a piece of each subtree of one rank, and each has the room of a partial result.
  [[nodiscard]] size_t parcel_bytes(int rank, size_t items) const {
    return division_->subtrees_of(rank).size() * items * partial_bytes();
  }
  // `copy`, unless it is null, gets the same as `parcel`.
  void pack(size_t first, size_t items, std::byte* parcel, std::byte* copy = nullptr);
  // `parcels` has one for each rank. If this rank's is null, its parts are read from item `first` on. Each target gets
  // the result, and all but the first may be parcels.
  void join(std::span<const std::byte* const> parcels, size_t first, size_t items, Targets targets);

 private:
  void fold(Subtree subtree, size_t first, size_t items, Targets targets, bool is_partial);
  void list_nodes(Subtree subtree, size_t first, size_t items);
  void combine(Targets targets, bool is_partial, size_t items);
  void reduce_plainly(Targets targets, bool is_partial, size_t items) const;
  void join_in_steps(std::span<const std::byte* const> parcels, size_t first, size_t items, Targets targets);

  const Call* call_ = nullptr;
  const Division* division_ = nullptr;
  const Accumulator* accumulator_ = nullptr;
  int rank_ = 0;
  size_t block_items_ = 0;
  size_t part_bytes_ = 0;
  bool is_plain_ = false;  // Parts, partial results and output are all of one form, which a kernel takes as it is.
  bool fits_ = false;
  bool is_in_doubt_ = false;
  Combiner combiner_;
  std::vector<Combiner::Operand> operands_;
  std::vector<Combiner::Operand> sources_;
  std::vector<const std::byte*> pointers_;
  std::vector<std::byte> folded_;
  std::vector<std::byte> joined_;
};

}  // namespace unisono::impl
