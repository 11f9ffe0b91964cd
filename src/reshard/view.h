#pragma once

#include "reshard/layout.h"

namespace unisono::impl {

class StridedCopier;

// A box of a shard, with its elements numbered in row-major order. Only this class touches the users' arrays in host
// memory.
class View {
 public:
  struct Axis {
    size_t length;
    ptrdiff_t step;  // Bytes.
  };

  View() = default;
  // `box` lies inside the shard, and is not empty. One on the GPU has a copier, if pieces are to go through it.
  View(const unisono_shard& shard, const Box& box, StridedCopier* copier = nullptr);

  [[nodiscard]] StridedCopier* copier() const { return copier_; }
  [[nodiscard]] uintptr_t origin() const { return uintptr_t(origin_); }
  [[nodiscard]] unisono_type type() const { return type_; }
  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }
  // The same elements, laid end to end.
  [[nodiscard]] View packed_at(uintptr_t origin, unisono_type type) const;

  // Where those elements are, if they follow each other in host memory and have that type; otherwise null.
  [[nodiscard]] std::byte* in_one_run(size_t first, size_t count, unisono_type type) const;

  // Both are for host memory. The first casts them to `type`.
  void read(size_t first, size_t count, unisono_type type, std::byte* to) const;
  void write(size_t first, size_t count, const std::byte* from) const;

 private:
  [[nodiscard]] std::byte* address_of(size_t element) const;
  template <class Visit>
  void for_each_row(size_t first, size_t count, const Visit& visit) const;

  std::byte* origin_ = nullptr;
  unisono_type type_{};
  StridedCopier* copier_ = nullptr;
  std::vector<Axis> axes_;  // The innermost first, and never none. Those that continue each other are joined.
};

}  // namespace unisono::impl
