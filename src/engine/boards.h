#pragma once

#include <vector>

#include "base/call.h"

namespace unisono::impl {

// Each rank of a host has a board in shared memory, on which it shows pieces to the others. Unlike a link, it is
// written once for any number of readers, and they can reduce from it in place.
//
// The ranks move in step: all show, post, and read once all have posted. What they see lasts until they post again.
class Boards {
 public:
  virtual ~Boards() = default;

  virtual void begin(const Call& call) = 0;
  virtual void show(size_t offset, const std::byte* from, size_t bytes) = 0;
  virtual void post() = 0;
  // Throws if the ranks are in different calls.
  virtual bool all_posted() = 0;
  [[nodiscard]] virtual std::vector<int> missing() const = 0;
  [[nodiscard]] virtual std::byte* of(int rank) const = 0;
  // Copies from a board into the caller's output.
  virtual void deliver(std::byte* to, const std::byte* from, size_t bytes) const = 0;
};

}  // namespace unisono::impl
