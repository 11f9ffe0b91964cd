// Copies between Fortran order and C order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>

namespace unisono::python {

// One plane, in tiles that fit the cache. Strides are in bytes.
template <class Size>
void transpose_plane(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride, size_t rows,
                     size_t columns, Size item_size) {
  constexpr size_t kTile = 16;
  for (size_t top = 0; top < rows; top += kTile) {
    for (size_t left = 0; left < columns; left += kTile) {
      for (size_t column = left; column < std::min(left + kTile, columns); ++column) {
        for (size_t row = top; row < std::min(top + kTile, rows); ++row)
          std::memcpy(to + column * to_stride + row * item_size, from + row * from_stride + column * item_size,
                      item_size);
      }
    }
  }
}

// `from` has `shape`, with two axes or more, and `to` gets the reverse shape. Both are in C order.
template <class Size>
void reverse_axes_of(const std::byte* from, std::byte* to, std::span<const size_t> shape, Size item_size) {
  const std::span<const size_t> middle = shape.subspan(1, shape.size() - 2);
  const size_t planes = std::reduce(middle.begin(), middle.end(), size_t{1}, std::multiplies());
  const size_t from_line = shape.back() * item_size;
  const size_t to_line = shape.front() * item_size;
  for (size_t plane = 0; plane < planes; ++plane) {
    size_t reversed = 0;
    for (size_t axis = middle.size(), rest = plane; axis-- > 0; rest /= middle[axis])
      reversed = reversed * middle[axis] + rest % middle[axis];
    transpose_plane(from + plane * from_line, planes * from_line, to + reversed * to_line, planes * to_line,
                    shape.front(), shape.back(), item_size);
  }
}

// A size that the compiler knows makes each copy one instruction.
template <size_t Size = 16>
void reverse_axes(const std::byte* from, std::byte* to, std::span<const size_t> shape, size_t item_size) {
  if constexpr (Size == 0) {
    reverse_axes_of(from, to, shape, item_size);
  } else if (item_size == Size) {
    reverse_axes_of(from, to, shape, std::integral_constant<size_t, Size>());
  } else {
    reverse_axes<Size / 2>(from, to, shape, item_size);
  }
}

}  // namespace unisono::python
