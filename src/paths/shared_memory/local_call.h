#pragma once

#include <bit>
#include <vector>

#include "cpu/caches.h"
#include "cpu/copies.h"
#include "memory/window.h"
#include "paths/shared_memory/lockstep.h"
#include "paths/shared_memory/streaming_trial.h"
#include "reduce/reduce.h"

namespace unisono::impl {

enum class Outcome {
  posted,
  awaits_root,  // To be tried again, with the same step.
  complete,
};

// A call in progress on the shared-memory path, with what its algorithm needs.
struct LocalCall {
  LocalCall(Lockstep& steps, const Membership& host_membership)
      : lockstep(steps),
        membership(host_membership),
        rank(steps.rank()),
        size(steps.size()),
        sources(size),
        targets(size),
        window(size) {}

  // Copies into the caller's output.
  void deliver(std::byte* to, const std::byte* from, size_t bytes) const {
    if (to == from) return;
    streaming ? copy_streaming(to, from, bytes) : copy_through_cache(to, from, bytes);
  }

  void copy_through_cache(std::byte* to, const std::byte* from, size_t bytes) const {
    exceeds_cache ? copy_ahead(to, from, bytes) : copy_plain(to, from, bytes);
  }

  // For an outbox that several ranks read, into it or out of it.
  void copy_shared(std::byte* to, const std::byte* from, size_t bytes) const {
    exceeds_cache || !cache_habits().overwrites ? copy_ahead(to, from, bytes) : copy_plain(to, from, bytes);
  }

  [[nodiscard]] Outcome post() const {
    lockstep.post();
    return Outcome::posted;
  }

  // Reduces `sources`, one per rank, into the first `target_count` of `targets`.
  void reduce_into_targets(size_t target_count, size_t bytes) const {
    reduce({.type = call->type,
            .op = call->op,
            .sources = sources,
            .targets = std::span(targets).first(target_count),
            .count = bytes >> std::countr_zero(call->element_size()),
            .divisor = size});
  }

  Lockstep& lockstep;
  const Membership& membership;
  int rank;
  int size;
  std::vector<const std::byte*> sources;
  std::vector<std::byte*> targets;
  Window window;                   // Of the ranks' heaps.
  StreamingTrial streaming_trial;  // Of this rank as the root of broadcasts.

  const Call* call = nullptr;
  size_t block = 0;     // Bytes of `count` elements.
  size_t piece = 0;     // Bytes of a block that move in one step; whole cache lines.
  size_t received = 0;  // Of a broadcast.
  bool exceeds_cache = false;
  bool streaming = false;  // And so the output is written past the cache.
};

// Takes step number `step` of a call, using what the others posted in the step before.
using Algorithm = Outcome (*)(LocalCall& local, size_t step);

struct Span {
  size_t offset;
  size_t bytes;
};

// Part `index` of `total` bytes that are cut every `length` bytes; empty past the end.
inline Span part_of(size_t total, size_t length, size_t index) {
  const size_t offset = std::min(total, index * length);
  return {offset, std::min(length, total - offset)};
}

}  // namespace unisono::impl
