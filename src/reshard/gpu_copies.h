#pragma once

#include "paths/gpu/one_sided/device.h"
#include "reshard/view.h"

namespace unisono::impl {

// Adds what a kernel needs to copy those elements, and to cast them if the types differ. The views are of one box.
void describe_copies(const View& from, const View& to, size_t first, size_t count, std::vector<StridedCopy>& copies);

// Moves the parts of a piece that are on the GPU to or from host memory, all in one launch.
class PieceStager {
 public:
  // `offset` is the part's place in the piece.
  void add_read(const View& view, size_t first, size_t count, unisono_type type, size_t offset);
  void add_write(const View& view, size_t first, size_t count, size_t offset);
  void read(std::byte* to) const;
  void write(const std::byte* from) const;

 private:
  View add_part(const View& view, size_t first, size_t count, unisono_type type, size_t offset);

  StridedCopier* copier_ = nullptr;
  std::vector<StridedCopy> copies_;
  std::vector<std::pair<size_t, size_t>> parts_;  // Offsets and lengths.
};

}  // namespace unisono::impl
