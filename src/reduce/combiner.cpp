#include "reduce/combiner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/bytes.h"
#include "cpu/copies.h"
#include "reduce/reduce.h"

namespace unisono::impl {

void Combiner::prepare(const Call& call) {
  call_ = &call;
  out_type_ = is_over_parts(call.collective) ? unisono_type(call.parts.terms.out_type) : call.type;
  item_bytes_ = call.item_size();
  partial_bytes_ = call.has_function() ? item_bytes_ : partial_size(call.type);
}

std::byte* Combiner::spare(size_t bytes) { return aligned_room(spare_, bytes); }

// Leaves the result at `result`, and uses the room behind it for the left halves.
void Combiner::apply_function(std::span<const Operand> sources, std::byte* result, size_t items) const {
  const size_t bytes = items * item_bytes_;
  if (sources.size() == 1) {
    copy_plain(result, sources.front().data, bytes);
    return;
  }
  const auto left = sources.first(std::bit_floor(sources.size() - 1));
  apply_function(sources.subspan(left.size()), result, items);
  std::byte* const left_result = left.size() == 1 ? left.front().data : result + bytes;
  if (left.size() > 1) apply_function(left, left_result, items);
  call_->custom->function(left_result, result, items, call_->type, call_->custom->context);
}

void Combiner::reduce(std::span<const Operand> sources, Operand target, size_t items, int ranks) {
  if (call_->has_function()) {
    std::byte* const result = spare(items * item_bytes_ * std::bit_width(sources.size()));
    apply_function(sources, result, items);
    copy_plain(target.data, result, items * item_bytes_);
    return;
  }
  const unisono_op op = call_->custom != nullptr ? UNISONO_SUM : call_->op;
  const auto elements =
      size_t(std::count_if(sources.begin(), sources.end(), [](Operand source) { return !source.partial; }));
  const bool wide = elements < sources.size();
  // A kernel takes one form, so elements among partial results are widened first.
  const bool widening = wide && partial_bytes_ != item_bytes_;
  std::byte* room = widening ? spare(elements * items * partial_bytes_) : nullptr;
  pointers_.clear();
  for (const Operand& source : sources) {
    pointers_.push_back(source.data);
    if (!widening || source.partial) continue;
    impl::reduce({call_->type, op, {&pointers_.back(), 1}, {&room, 1}, items, 1, {false, true}});
    pointers_.back() = std::exchange(room, room + items * partial_bytes_);
  }
  const Reduction reduction{call_->type, op, pointers_, {&target.data, 1}, items, ranks, {wide, target.partial}};
  target.partial || out_type_ == call_->type ? impl::reduce(reduction) : convert(reduction);
}

// Float32 is the partial result of every narrower float, so their kernels convert from it and to it.
void Combiner::convert(const Reduction& reduction) {
  Reduction step = reduction;
  const bool has_float32_sources =
      partial_bytes_ == sizeof(float) && (step.partials.sources || step.type == UNISONO_FLOAT32);
  step.partials.targets = true;
  if (step.type != UNISONO_FLOAT64 && out_type_ == UNISONO_FLOAT32) return impl::reduce(step);
  std::byte* const wide = has_float32_sources ? nullptr : aligned_room(unconverted_, step.count * partial_bytes_);
  if (!has_float32_sources) {
    step.targets = {&wide, 1};
    impl::reduce(step);
    if (step.type == UNISONO_FLOAT64) shorten_doubles(wide, step.count, out_type_ != UNISONO_FLOAT32);
    step = {out_type_, UNISONO_SUM, {&wide, 1}, reduction.targets, step.count};
  }
  step.type = out_type_;
  step.partials = {true, false};
  impl::reduce(step);
}

void Combiner::scale(const std::byte* source, std::byte* target, size_t items, const Factor& factor) {
  const size_t tile = std::min<size_t>(items, 512);
  std::byte* const factors = spare(tile * item_bytes_);
  std::memcpy(factors, factor.data(), item_bytes_);
  for (size_t made = 1; made < tile; made *= 2)
    std::memcpy(factors + made * item_bytes_, factors, std::min(made, tile - made) * item_bytes_);
  for (size_t done = 0; done < items; done += tile) {
    const std::array<const std::byte*, 2> sources{source + done * item_bytes_, factors};
    std::byte* const result = target + done * partial_bytes_;
    impl::reduce({call_->type, UNISONO_PRODUCT, sources, {&result, 1}, std::min(tile, items - done), 1, {false, true}});
  }
}

void reduce_local(const Call& call) {
  Combiner combiner;
  combiner.prepare(call);
  const size_t item = combiner.item_bytes(false);
  const size_t piece = std::max(item, round_down(64 * kKiB, item));
  for (size_t done = 0; done < call.block_bytes(); done += piece) {
    const std::array<Combiner::Operand, 2> sides{
        {{const_cast<std::byte*>(call.in) + done, false}, {call.out + done, false}}};
    combiner.reduce(sides, sides[1], std::min(piece, call.block_bytes() - done) / item, 2);
  }
}

}  // namespace unisono::impl
