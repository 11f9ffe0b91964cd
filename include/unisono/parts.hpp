// A rank's parts of a reduction, for unisono.hpp. See "Reductions over parts" in unisono.h.
#pragma once

#include <unisono/calls.hpp>

namespace unisono {

// See unisono_accumulator.
template <Element T>
class Accumulator {
 public:
  Accumulator(std::size_t count, Op op, std::size_t first) : count_(count) {
    unisono_accumulator* handle = nullptr;
    check(unisono_accumulator_create(count, TypeOf<T>::value, unisono_op(op), first, &handle));
    handle_.reset(handle);
  }

  template <Buffer Part>
    requires std::same_as<std::ranges::range_value_t<Part>, T>
  void add(const Part& part) {
    detail::require_length("part", std::ranges::size(part), count_);
    check(unisono_accumulator_add(get(), std::ranges::data(part)));
  }

  void reset(std::size_t first) { check(unisono_accumulator_reset(get(), first)); }

  [[nodiscard]] unisono_accumulator* get() const noexcept { return handle_.get(); }

 private:
  struct Destroyer {
    void operator()(unisono_accumulator* handle) const noexcept { unisono_accumulator_destroy(handle); }
  };

  std::size_t count_;
  std::unique_ptr<unisono_accumulator, Destroyer> handle_;
};

// Refers to a buffer with one part after the other, or to an accumulator. Pass either, or {either, total}.
class Parts {
 public:
  template <Buffer Rows>
  Parts(const Rows& rows, std::size_t total = 0)
      : parts_{sizeof parts_, detail::kTypeOf<Rows>, 0, std::ranges::data(rows), nullptr, nullptr, total},
        elements_(std::ranges::size(rows)) {}

  template <Element T>
  Parts(const Accumulator<T>& accumulator, std::size_t total = 0)
      : parts_{sizeof parts_, TypeOf<T>::value, 0, nullptr, nullptr, accumulator.get(), total} {}

  // For parts of `length` elements.
  [[nodiscard]] unisono_parts native(std::size_t length) const {
    unisono_parts parts = parts_;
    parts.held = length != 0 ? elements_ / length : 0;
    if (parts.held * length != elements_) {
      throw Error(UNISONO_INVALID_ARGUMENT, "unisono: " + std::to_string(elements_) +
                                                " elements do not divide into parts of " + std::to_string(length));
    }
    if (length == 0) parts.total = 0;  // Empty parts cannot be counted.
    return parts;
  }

 private:
  unisono_parts parts_;
  std::size_t elements_ = 0;
};

}  // namespace unisono
