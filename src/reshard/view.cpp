#include "reshard/view.h"

#include <bit>

#include "cpu/copies.h"
#include "reduce/reduce.h"
#include "reshard/widths.h"

namespace unisono::impl {
namespace {

void copy_elements(std::byte* to, ptrdiff_t to_step, const std::byte* from, ptrdiff_t from_step, size_t count,
                   size_t width) {
  if (to == from && to_step == from_step) return;
  if (to_step == ptrdiff_t(width) && from_step == to_step) return copy_plain(to, from, count * width);
  with_width(width, [&](auto fixed) {
    for (ptrdiff_t index = 0; index < ptrdiff_t(count); ++index)
      std::memcpy(to + index * to_step, from + index * from_step, fixed);
  });
}

// The sum of one partial result is that result, rounded as everywhere else.
void round_floats(std::byte* to, unisono_type type, const std::byte* from, size_t count) {
  reduce({.type = type,
          .op = UNISONO_SUM,
          .sources = {&from, 1},
          .targets = {&to, 1},
          .count = count,
          .partials = {.sources = true, .targets = false}});
}

void cast_elements(std::byte* to, unisono_type type, const std::byte* from, ptrdiff_t from_step, size_t count) {
  if (from_step == sizeof(float)) return round_floats(to, type, from, count);
  std::array<float, 1024> tile;
  auto* const gathered = reinterpret_cast<std::byte*>(tile.data());
  for (size_t done = 0; done < count; done += tile.size()) {
    const size_t length = std::min(tile.size(), count - done);
    copy_elements(gathered, sizeof(float), from + ptrdiff_t(done) * from_step, from_step, length, sizeof(float));
    round_floats(to + done * kTypes[type].size, type, gathered, length);
  }
}

}  // namespace

View::View(const unisono_shard& shard, const Box& box, StridedCopier* copier)
    : origin_(static_cast<std::byte*>(shard.data)), type_(shard.type), copier_(copier) {
  const auto width = ptrdiff_t(kTypes[type_].size);
  ptrdiff_t dense_step = width;
  for (int axis = shard.dimensions - 1; axis >= 0; dense_step *= ptrdiff_t(shard.shape[axis--])) {
    const ptrdiff_t step = shard.strides != nullptr ? shard.strides[axis] * width : dense_step;
    origin_ += ptrdiff_t(box.corner[axis] - (shard.corner != nullptr ? shard.corner[axis] : 0)) * step;
    if (box.shape[axis] == 1) continue;
    if (!axes_.empty() && axes_.back().step * ptrdiff_t(axes_.back().length) == step) {
      axes_.back().length *= box.shape[axis];
    } else {
      axes_.push_back({box.shape[axis], step});
    }
  }
  if (axes_.empty()) axes_.push_back({1, width});
}

View View::packed_at(uintptr_t origin, unisono_type type) const {
  View packed;
  packed.origin_ = std::bit_cast<std::byte*>(origin);
  packed.type_ = type;
  packed.axes_ = {{1, ptrdiff_t(kTypes[type].size)}};
  for (const Axis& axis : axes_) packed.axes_.front().length *= axis.length;
  return packed;
}

std::byte* View::address_of(size_t element) const {
  std::byte* address = origin_;
  for (const Axis& axis : axes_) {
    address += ptrdiff_t(element % axis.length) * axis.step;
    element /= axis.length;
  }
  return address;
}

std::byte* View::in_one_run(size_t first, size_t count, unisono_type type) const {
  const Axis& row = axes_.front();
  const bool is_run =
      type == type_ && row.step == ptrdiff_t(kTypes[type].size) && first % row.length + count <= row.length;
  return is_run && copier_ == nullptr ? address_of(first) : nullptr;
}

// Calls `visit(address, elements before, length)`. Rows may be short, so it divides only when it leaves a plane.
template <class Visit>
void View::for_each_row(size_t first, size_t count, const Visit& visit) const {
  const Axis row = axes_.front();
  const Axis plane = axes_.size() > 1 ? axes_[1] : Axis{1, 0};
  for (size_t done = 0; done < count;) {
    size_t column = (first + done) % row.length;
    std::byte* const start = address_of(first + done - column);
    const auto rows = ptrdiff_t(plane.length - (first + done) / row.length % plane.length);
    for (ptrdiff_t index = 0; index < rows && done < count; ++index, column = 0) {
      const size_t length = std::min(row.length - column, count - done);
      visit(start + index * plane.step + ptrdiff_t(column) * row.step, done, length);
      done += length;
    }
  }
}

void View::read(size_t first, size_t count, unisono_type type, std::byte* to) const {
  const size_t width = kTypes[type].size;
  const ptrdiff_t step = axes_.front().step;
  for_each_row(first, count, [&](const std::byte* row, size_t done, size_t length) {
    if (type != type_) return cast_elements(to + done * width, type, row, step, length);
    copy_elements(to + done * width, ptrdiff_t(width), row, step, length, width);
  });
}

void View::write(size_t first, size_t count, const std::byte* from) const {
  const size_t width = kTypes[type_].size;
  for_each_row(first, count, [&](std::byte* row, size_t done, size_t length) {
    copy_elements(row, axes_.front().step, from + done * width, ptrdiff_t(width), length, width);
  });
}

}  // namespace unisono::impl
