#pragma once

#include <cstdint>

namespace unisono::impl {

// A copy between two strided arrays, as a kernel takes it. Its units are numbered with the first axis running fastest.
struct StridedCopy {
  static constexpr uint32_t kMostAxes = 6;
  static constexpr uint64_t kUnitsPerTile = 8192;

  enum class Cast : uint32_t { none, to_bfloat16, to_float16 };

  struct Axis {
    uint64_t length;
    int64_t from_step;  // Both in bytes.
    int64_t to_step;
  };

  uint64_t from;  // Where unit 0 is, or would be.
  uint64_t to;
  uint64_t first;
  uint64_t count;
  uint64_t first_tile;  // Among those of all copies in a launch.
  uint32_t unit;        // Bytes of the source: a power of two up to 16, or one or four floats that are cast.
  Cast cast;
  uint64_t axis_count;
  Axis axes[kMostAxes];  // NOLINT(modernize-avoid-c-arrays): indexed on the device.
};

}  // namespace unisono::impl
