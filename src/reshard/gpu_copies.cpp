#include "reshard/gpu_copies.h"

#include <numeric>

namespace unisono::impl {
namespace {

using CopyAxes = std::vector<StridedCopy::Axis>;

constexpr size_t kWidestUnit = 16;

// Each view has joined the axes that it could, so the shorter of two always divides the longer.
CopyAxes pair_axes(std::vector<View::Axis> from, std::vector<View::Axis> to) {
  CopyAxes paired;
  for (auto source = from.begin(), target = to.begin(); source != from.end();) {
    const size_t length = std::min(source->length, target->length);
    paired.push_back({length, source->step, target->step});
    for (auto* const axis : {&source, &target}) {
      **axis = {(*axis)->length / length, (*axis)->step * ptrdiff_t(length)};
      if ((*axis)->length == 1) ++*axis;
    }
  }
  return paired;
}

size_t target_unit(const StridedCopy& copy) { return copy.cast == StridedCopy::Cast::none ? copy.unit : copy.unit / 2; }

// Makes one unit of `lanes`, if they are aligned and follow each other on both sides.
bool widen_units(StridedCopy& copy, size_t lanes) {
  StridedCopy::Axis& row = copy.axes[0];
  if (row.from_step != copy.unit || size_t(row.to_step) != target_unit(copy)) return false;
  uint64_t from_bits = copy.from;
  uint64_t to_bits = copy.to;
  for (const StridedCopy::Axis& axis : std::span(copy.axes, copy.axis_count).subspan(1)) {
    from_bits |= uint64_t(axis.from_step);
    to_bits |= uint64_t(axis.to_step);
  }
  if ((row.length | copy.first | copy.count) % lanes != 0 || from_bits % (lanes * copy.unit) != 0 ||
      to_bits % (lanes * target_unit(copy)) != 0)
    return false;
  row = {row.length / lanes, row.from_step * int64_t(lanes), row.to_step * int64_t(lanes)};
  copy.first /= lanes;
  copy.count /= lanes;
  copy.unit *= lanes;
  return true;
}

void add_widest(StridedCopy copy, std::vector<StridedCopy>& copies) {
  if (copy.count == 0) return;
  const size_t fewest = copy.cast == StridedCopy::Cast::none ? 2 : kWidestUnit / sizeof(float);
  size_t lanes = kWidestUnit / copy.unit;
  while (lanes >= fewest && !widen_units(copy, lanes)) lanes /= 2;
  copies.push_back(copy);
}

// An odd end must not slow down a long row.
void add_row(StridedCopy copy, std::vector<StridedCopy>& copies) {
  constexpr size_t kLeastToCut = 4096;
  const size_t body = copy.count < kLeastToCut ? copy.count : round_down(copy.count, kWidestUnit);
  for (const size_t count : {body, copy.count - body}) {
    copy.from += copy.first * copy.axes[0].from_step;
    copy.to += copy.first * copy.axes[0].to_step;
    copy.first = 0;
    copy.axes[0].length = copy.count = count;
    add_widest(copy, copies);
    copy.first = count;
  }
}

// NOLINTNEXTLINE(misc-no-recursion): once for each axis that the kernel lacks.
void add_box(StridedCopy copy, std::span<const StridedCopy::Axis> axes, std::vector<StridedCopy>& copies) {
  if (axes.size() <= StridedCopy::kMostAxes) {
    std::ranges::copy(axes, copy.axes);
    copy.axis_count = axes.size();
    return axes.size() == 1 ? add_row(copy, copies) : add_widest(copy, copies);
  }
  const std::span inner = axes.first(axes.size() - 1);
  const size_t each = std::transform_reduce(inner.begin(), inner.end(), size_t{1}, std::multiplies(),
                                            std::mem_fn(&StridedCopy::Axis::length));
  for (size_t next = copy.first, end = copy.first + copy.count; next < end;) {
    StridedCopy slice = copy;
    slice.from += next / each * axes.back().from_step;
    slice.to += next / each * axes.back().to_step;
    slice.first = next % each;
    slice.count = std::min(each - slice.first, end - next);
    add_box(slice, inner, copies);
    next += slice.count;
  }
}

}  // namespace

// What is not cast counts as bytes, which are then joined into the widest units that fit.
void describe_copies(const View& from, const View& to, size_t first, size_t count, std::vector<StridedCopy>& copies) {
  CopyAxes axes = pair_axes(from.axes(), to.axes());
  StridedCopy copy{.from = from.origin(), .to = to.origin(), .first = first, .count = count, .unit = sizeof(float)};
  if (from.type() != to.type()) {
    copy.cast = to.type() == UNISONO_BFLOAT16 ? StridedCopy::Cast::to_bfloat16 : StridedCopy::Cast::to_float16;
    return add_box(copy, axes, copies);
  }
  const size_t width = kTypes[to.type()].size;
  if (size_t(axes[0].from_step) == width && size_t(axes[0].to_step) == width) {
    axes[0] = {axes[0].length * width, 1, 1};
  } else {
    axes.insert(axes.begin(), {width, 1, 1});
  }
  copy.first *= width;
  copy.count *= width;
  copy.unit = 1;
  add_box(copy, axes, copies);
}

View PieceStager::add_part(const View& view, size_t first, size_t count, unisono_type type, size_t offset) {
  copier_ = view.copier();
  parts_.emplace_back(offset, count * kTypes[type].size);
  return view.packed_at(copier_->staging_address() + offset - first * kTypes[type].size, type);
}

void PieceStager::add_read(const View& view, size_t first, size_t count, unisono_type type, size_t offset) {
  describe_copies(view, add_part(view, first, count, type, offset), first, count, copies_);
}

void PieceStager::add_write(const View& view, size_t first, size_t count, size_t offset) {
  describe_copies(add_part(view, first, count, view.type(), offset), view, first, count, copies_);
}

void PieceStager::read(std::byte* to) const {
  if (copier_ == nullptr) return;
  copier_->run(copies_);
  for (const auto& [offset, bytes] : parts_) std::memcpy(to + offset, copier_->staging() + offset, bytes);
}

void PieceStager::write(const std::byte* from) const {
  if (copier_ == nullptr) return;
  for (const auto& [offset, bytes] : parts_) std::memcpy(copier_->staging() + offset, from + offset, bytes);
  copier_->run(copies_);
}

}  // namespace unisono::impl
