// An MPI buffer, on the host or the GPU, with whatever gaps its type has.
#pragma once

#include <numeric>
#include <vector>

#include "mpi/types.h"

namespace unisono::dropin {

// Some blocks of `count` elements that follow each other, or else one with each of `counts`.
class TypedBuffer {
 public:
  TypedBuffer(const void* address, MPI_Datatype type, int count, int blocks = 1);
  // Without `places`, the blocks follow each other. It refers to the arrays until retain().
  TypedBuffer(const void* address, MPI_Datatype type, const int* counts, const int* places, int blocks);

  [[nodiscard]] bool is_dense() const { return shape_.is_dense; }
  [[nodiscard]] bool is_on_device() const;
  [[nodiscard]] size_t block_bytes(int block) const { return count(block) * shape_.size; }
  [[nodiscard]] size_t packed_bytes() const;

  // The bytes that hold all blocks, as offsets from the address, which may be negative.
  struct Span {
    ptrdiff_t begin;
    ptrdiff_t end;
  };
  [[nodiscard]] Span span() const;
  [[nodiscard]] ptrdiff_t offset(int block) const {
    return (places_ != nullptr ? places_[block] : place_without_gaps(block)) * shape_.extent;
  }
  [[nodiscard]] std::byte* at(ptrdiff_t offset) const { return std::bit_cast<std::byte*>(address_ + offset); }
  [[nodiscard]] int blocks() const { return blocks_; }

  // A copy in host memory, which owns it.
  [[nodiscard]] TypedBuffer mirror() const;
  // For use after the call has returned, when the program may have freed the type and the arrays.
  void retain();

  void pack(std::byte* to) const;
  void unpack(const std::byte* from) const;

 private:
  [[nodiscard]] size_t count(int block) const { return counts_ != nullptr ? counts_[block] : count_; }
  [[nodiscard]] ptrdiff_t place_without_gaps(int block) const {
    return counts_ != nullptr ? std::accumulate(counts_, counts_ + block, ptrdiff_t{0}) : ptrdiff_t{block} * count_;
  }
  template <class Visit>
  void for_each_run(const Visit& visit) const;

  uintptr_t address_;
  MPI_Datatype type_;
  Shape shape_;
  int blocks_;
  int count_ = 0;
  const int* counts_ = nullptr;
  const int* places_ = nullptr;
  std::shared_ptr<std::vector<int>> retained_arrays_;
  std::shared_ptr<void> memory_;
  std::shared_ptr<MPI_Datatype> retained_type_;
};

}  // namespace unisono::dropin
