#pragma once

#include "reshard/layout.h"

namespace unisono::impl {

// A box of a shard in host memory, with its elements numbered in row-major order. Only this class touches the users'
// arrays.
class View {
 public:
  View() = default;
  // `box` lies inside the shard, and is not empty.
  View(const unisono_shard& shard, const Box& box);

  // Where those elements are, if they follow each other in memory and have that type; otherwise null.
  [[nodiscard]] std::byte* in_one_run(size_t first, size_t count, unisono_type type) const;

  // Casts them to `type`.
  void read(size_t first, size_t count, unisono_type type, std::byte* to) const;
  void write(size_t first, size_t count, const std::byte* from) const;

 private:
  struct Axis {
    size_t length;
    ptrdiff_t step;  // Bytes.
  };

  [[nodiscard]] std::byte* address_of(size_t element) const;
  template <class Visit>
  void for_each_row(size_t first, size_t count, const Visit& visit) const;

  std::byte* origin_ = nullptr;
  unisono_type type_{};
  std::vector<Axis> axes_;  // The innermost first, and never none. Those that continue each other are joined.
};

}  // namespace unisono::impl
