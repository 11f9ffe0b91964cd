// Copies for lines that are in another core's cache, or in none. Each fetches ahead if that is the processor's habit.
#pragma once

#include <cstddef>

namespace unisono::impl {

void copy_ahead(std::byte* to, const std::byte* from, size_t bytes);

// Writes past the cache.
void copy_streaming(std::byte* to, const std::byte* from, size_t bytes);

// A slot is emptied into `out` and refilled from `in`. Either length may be zero.
struct Turnover {
  std::byte* slot;
  std::byte* out;
  size_t out_bytes;
  const std::byte* in;
  size_t in_bytes;
  bool streaming;  // Whether `out` is written past the cache.
};

// In one pass, so that the waits for the slot, the input and the output overlap.
void turn_over(const Turnover& turnover);

}  // namespace unisono::impl
