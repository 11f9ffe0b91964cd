#pragma once

#include <vector>

#include "base/call.h"

namespace unisono::impl {

struct Reduction;

// A call's operator, whether built in or the user's, applied to operands that may be elements or partial results.
class Combiner {
 public:
  struct Operand {
    std::byte* data;
    bool partial;
  };

  // `call` lives for as long as it is used.
  void prepare(const Call& call);

  // An item is what must not be cut: an element, or the struct of a user's operator.
  [[nodiscard]] size_t item_bytes(bool partial) const { return partial ? partial_bytes_ : item_bytes_; }

  // Only in a reduction over parts can the output have a type of its own.
  [[nodiscard]] size_t output_bytes() const { return out_type_ == call_->type ? item_bytes_ : kTypes[out_type_].size; }

  // The target may be one of the sources, if it is as wide. An average divides by `ranks`.
  void reduce(std::span<const Operand> sources, Operand target, size_t items, int ranks);
  // For a scaled sum: elements in, partial results out.
  void scale(const std::byte* source, std::byte* target, size_t items, const Factor& factor);

 private:
  void apply_function(std::span<const Operand> sources, std::byte* result, size_t items) const;
  void convert(const Reduction& reduction);
  std::byte* spare(size_t bytes);

  const Call* call_ = nullptr;
  unisono_type out_type_{};
  size_t item_bytes_ = 0;
  size_t partial_bytes_ = 0;
  std::vector<const std::byte*> pointers_;
  std::vector<std::byte> spare_;
  std::vector<std::byte> unconverted_;
};

// out = in op out, as two ranks would compute it.
void reduce_local(const Call& call);

}  // namespace unisono::impl
