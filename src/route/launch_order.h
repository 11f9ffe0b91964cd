// The order in which a request's GPU calls go on their streams. It follows from the calls alone, so ranks that group
// the same calls agree on it, whichever of their peers is ready first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace unisono::impl {

struct GroupedCall {
  uint64_t communicator;  // The same number on all its ranks.
  int rank;               // One thread may drive several.
  bool is_message;
};

// For each call its level, from 0. A level is enqueued after the one before, and its calls must make progress together.
//
// As in NCCL: the communicators by their number, and of each its collectives as they were made, then all its messages.
std::vector<size_t> launch_levels(std::span<const GroupedCall> calls);

}  // namespace unisono::impl
