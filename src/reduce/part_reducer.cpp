#include "reduce/part_reducer.h"

#include "base/bytes.h"
#include "cpu/copies.h"
#include "reduce/accumulator.h"
#include "reduce/reduce.h"

namespace unisono::impl {
namespace {

const Accumulator* accumulator_of(const Call& call) {
  return call.parts.source == Parts::in_accumulator ? static_cast<const Accumulator*>(call.parts.holder) : nullptr;
}

}  // namespace

Division::Division(std::vector<int> cuts) : cuts_(std::move(cuts)), starts_{0} {
  for (size_t rank = 0; rank + 1 < cuts_.size(); ++rank) {
    const std::vector<Subtree> own = subtrees_within(cuts_[rank], cuts_[rank + 1], total());
    subtrees_.insert(subtrees_.end(), own.begin(), own.end());
    starts_.push_back(subtrees_.size());
    most_subtrees_ = std::max(most_subtrees_, own.size());
  }
  order_ = join_order(subtrees_);
  is_even_ = order_.size() == 1 && most_subtrees_ == 1 && subtrees_.size() + 1 == cuts_.size();
}

Holding holding_of(const Call& call) {
  const Accumulator* const accumulator = accumulator_of(call);
  if (accumulator == nullptr) return {int(call.parts.held)};
  const Subtree run = accumulator->run();
  return {run.length(), run.length() != 0 ? run.first : Holding::kAnywhere};
}

void PartReducer::prepare(const Call& call, const Division& division, int rank, int ranks) {
  call_ = &call;
  division_ = &division;
  accumulator_ = accumulator_of(call);
  rank_ = rank;
  combiner_.prepare(call);
  block_items_ = call.has_function() ? call.block_bytes() / call.item_size() : call.count;
  part_bytes_ = part_bytes(call, ranks);
  is_plain_ =
      call.custom == nullptr && call.parts.terms.out_type == call.type && partial_bytes() == call.element_size();
  const Holding own = holding_of(call);
  const int first = division.cuts()[rank];
  fits_ = own.count == division.cuts()[rank + 1] - first && (own.first == Holding::kAnywhere || own.first == first);
  is_in_doubt_ = !fits_;
}

std::byte* PartReducer::part(int number, size_t first) const {
  const size_t offset = first * combiner_.item_bytes(false);
  if (accumulator_ != nullptr) {
    const auto is_it = [&](const Accumulator::Node& node) { return node.subtree.first == number; };
    return std::ranges::find_if(accumulator_->nodes(), is_it)->data.get() + offset;
  }
  const size_t index = number - division_->cuts()[rank_];
  if (call_->parts.source == Parts::in_input) return const_cast<std::byte*>(call_->in) + index * part_bytes_ + offset;
  return static_cast<std::byte*>(static_cast<void* const*>(call_->parts.holder)[index]) + offset;
}

// Reduces `pointers_`. An average is a sum until its last step.
void PartReducer::reduce_plainly(Targets targets, bool is_partial, size_t items) const {
  const unisono_op op = is_partial && call_->op == UNISONO_AVERAGE ? UNISONO_SUM : call_->op;
  reduce({call_->type, op, pointers_, targets, items, is_partial ? 1 : division_->total()});
}

// Reduces `sources_`.
void PartReducer::combine(Targets targets, bool is_partial, size_t items) {
  if (is_plain_) {
    pointers_.resize(sources_.size());
    std::ranges::transform(sources_, pointers_.begin(), &Combiner::Operand::data);
    return reduce_plainly(targets, is_partial, items);
  }
  combiner_.reduce(sources_, {targets.front(), is_partial}, items, is_partial ? 1 : division_->total());
  for (std::byte* const copy : targets.subspan(1))
    copy_plain(copy, targets.front(), items * (is_partial ? partial_bytes() : output_bytes()));
}

// An accumulator does not know the last part for the last. What it has left unjoined there nests to the right.
void PartReducer::list_nodes(Subtree subtree, size_t first, size_t items) {
  sources_.clear();
  for (const Accumulator::Node& node : accumulator_->nodes()) {
    if (node.subtree.first < subtree.first || node.subtree.end > subtree.end) continue;
    sources_.push_back({node.data.get() + first * combiner_.item_bytes(node.is_partial()), node.is_partial()});
  }
  for (; sources_.size() > 2; sources_.pop_back()) {
    const Combiner::Operand tail{aligned_room(folded_, items * partial_bytes()), true};
    combiner_.reduce(std::span(sources_).last(2), tail, items, 1);
    sources_[sources_.size() - 2] = tail;
  }
}

void PartReducer::fold(Subtree subtree, size_t first, size_t items, Targets targets, bool is_partial) {
  if (accumulator_ != nullptr) {
    list_nodes(subtree, first, items);
  } else if (is_plain_ && call_->parts.source == Parts::in_input) {
    pointers_.resize(subtree.length());
    for (const std::byte* next = part(subtree.first, first); const std::byte*& pointer : pointers_)
      pointer = std::exchange(next, next + part_bytes_);
    return reduce_plainly(targets, is_partial, items);
  } else {
    sources_.clear();
    for (int number = subtree.first; number < subtree.end; ++number) sources_.push_back({part(number, first), false});
  }
  combine(targets, is_partial, items);
}

void PartReducer::pack(size_t first, size_t items, std::byte* parcel, std::byte* copy) {
  std::array both{parcel, copy};
  const std::span<std::byte*> targets = std::span(both).first(copy != nullptr ? 2 : 1);
  for (const Subtree& subtree : division_->subtrees_of(rank_)) {
    if (subtree.length() > 1) fold(subtree, first, items, targets, true);
    for (std::byte*& target : targets) {
      if (subtree.length() == 1) copy_plain(target, part(subtree.first, first), items * combiner_.item_bytes(false));
      target += items * partial_bytes();
    }
  }
}

void PartReducer::join(std::span<const std::byte* const> parcels, size_t first, size_t items, Targets targets) {
  const std::span<const Subtree> own = division_->subtrees_of(rank_);
  const bool reads_own = parcels[rank_] == nullptr;
  if (reads_own && own.size() == division_->subtrees().size()) return fold(own.front(), first, items, targets, false);
  if (reads_own || !is_plain_ || !division_->is_even()) return join_in_steps(parcels, first, items, targets);
  reduce({call_->type, call_->op, parcels, targets, items, division_->total()});
}

void PartReducer::join_in_steps(std::span<const std::byte* const> parcels, size_t first, size_t items,
                                Targets targets) {
  const JoinOrder& order = division_->order();
  const size_t stride = items * partial_bytes();
  std::byte* room = aligned_room(joined_, (order.size() - 1 + division_->subtrees_of(rank_).size()) * stride);
  operands_.clear();
  for (int rank = 0; rank < int(parcels.size()); ++rank) {
    auto* next = const_cast<std::byte*>(parcels[rank]);
    for (const Subtree& subtree : division_->subtrees_of(rank)) {
      if (parcels[rank] != nullptr) {
        operands_.push_back({std::exchange(next, next + stride), subtree.length() > 1});
      } else if (subtree.length() > 1) {
        fold(subtree, first, items, room);
        operands_.push_back({std::exchange(room, room + stride), true});
      } else {
        operands_.push_back({part(subtree.first, first), false});
      }
    }
  }
  for (const std::vector<int>& step : order) {
    sources_.clear();
    for (const int number : step) sources_.push_back(operands_[number]);
    if (&step == &order.back()) return combine(targets, false, items);
    operands_.push_back({std::exchange(room, room + stride), true});
    combine({&operands_.back().data, 1}, true, items);
  }
}

}  // namespace unisono::impl
