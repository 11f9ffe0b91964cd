// An MPI buffer, on the host or the GPU, with whatever gaps its type has.
#pragma once

#include <cstring>
#include <vector>

#include "mpi/types.h"

namespace unisono::dropin {

// An array of counts or displacements, of a call's usual form or of its large-count one.
class Integers {
 public:
  Integers() = default;
  template <std::signed_integral T>
  Integers(const T* values) : values_(values), is_wide_(sizeof(T) != sizeof(int)) {}  // NOLINT(*-explicit-*)

  explicit operator bool() const { return values_ != nullptr; }
  int64_t operator[](size_t index) const {
    if (!is_wide_) return static_cast<const int*>(values_)[index];
    int64_t value = 0;
    std::memcpy(&value, static_cast<const int64_t*>(values_) + index, sizeof value);
    return value;
  }

 private:
  const void* values_ = nullptr;
  bool is_wide_ = false;
};

// Some blocks of `count` elements that follow each other, or else one with each of `counts`.
class TypedBuffer {
 public:
  // Both throw BadArgument, or else an MpiError for a null address or a negative count, at which an MPI may crash.
  TypedBuffer(const void* address, MPI_Datatype type, MPI_Count count, int blocks = 1);
  // It refers to the arrays until retain().
  TypedBuffer(const void* address, MPI_Datatype type, Integers counts, Integers places, int blocks);

  [[nodiscard]] bool is_dense() const { return shape_.is_dense; }
  [[nodiscard]] bool is_on_device() const;
  [[nodiscard]] bool is_varied() const { return bool(counts_); }
  [[nodiscard]] size_t block_bytes(int block) const { return count(block) * shape_.size; }
  [[nodiscard]] size_t packed_bytes() const;

  // The bytes that hold all blocks, as offsets from the address, which may be negative.
  struct Span {
    ptrdiff_t begin;
    ptrdiff_t end;
  };
  [[nodiscard]] Span span() const;
  [[nodiscard]] ptrdiff_t offset(int block) const {
    return (places_ ? places_[block] : block * count_) * shape_.extent;
  }
  [[nodiscard]] std::byte* at(ptrdiff_t offset) const { return std::bit_cast<std::byte*>(address_ + offset); }
  [[nodiscard]] int blocks() const { return blocks_; }
  // For a dense, varied buffer. Gives each block's bytes, and its offset from the lowest, which it returns.
  [[nodiscard]] std::byte* list_blocks(std::span<size_t> lengths, std::span<size_t> offsets) const;

  // A buffer of the same layout in host memory, which it owns.
  [[nodiscard]] TypedBuffer mirror() const;
  // All of the span, gaps too.
  void copy_to(const TypedBuffer& other) const;
  // For use after the call has returned, when the program may have freed the type and the arrays.
  void retain();

  void pack(std::byte* to) const;
  void unpack(const std::byte* from) const;

 private:
  [[nodiscard]] size_t count(int block) const { return counts_ ? counts_[block] : count_; }
  void describe(bool has_data);
  template <class Visit>
  void for_each_run(const Visit& visit) const;
  void transfer(std::byte* packed, bool packs) const;
  void transfer_run(std::byte* run, size_t elements, std::byte* packed, bool packs) const;

  uintptr_t address_;
  MPI_Datatype type_;
  Shape shape_;
  int blocks_;
  MPI_Count count_ = 0;
  Integers counts_;
  Integers places_;
  std::shared_ptr<std::vector<int64_t>> retained_arrays_;
  std::shared_ptr<void> memory_;
  std::shared_ptr<MPI_Datatype> retained_type_;
};

}  // namespace unisono::dropin
