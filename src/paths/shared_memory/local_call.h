#pragma once

#include <vector>

#include "cpu/caches.h"
#include "cpu/copies.h"
#include "cpu/streaming_trial.h"
#include "engine/kernel_copies.h"
#include "engine/path.h"
#include "memory/heap.h"
#include "memory/window.h"
#include "paths/shared_memory/block_map.h"
#include "paths/shared_memory/reducer.h"

namespace unisono::impl {

enum class Outcome {
  posted,
  awaits_filling,  // To be tried again, with the same step.
  leaves,          // Posted, and this rank needs nothing more from the others.
  is_refused,      // By the system, as all ranks know. The call must begin again in another way.
  complete,
};

// A call in progress in shared memory, with what its algorithm needs.
struct LocalCall {
  LocalCall(Lockstep& steps, const PathWiring& wiring);

  // Takes up the next call.
  void begin(const Call& next);
  // For a call whose buffers have so many bytes on this rank. The windows of a staged call use the same few buffers
  // over and over.
  void choose_copies(const Call& next, size_t bytes) {
    exceeds_cache = next.whole == nullptr && bytes >= cache_per_rank;
    streaming = exceeds_cache && cache_habits().streams;
  }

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

  void copy_shared(std::byte* to, const std::byte* from, size_t bytes, bool past_the_cache) const {
    past_the_cache ? copy_streaming(to, from, bytes) : copy_shared(to, from, bytes);
  }

  [[nodiscard]] Outcome post() const {
    lockstep.post();
    return Outcome::posted;
  }

  // The others in the order in which to serve them, from 1 on.
  [[nodiscard]] int nth_other(int number) const { return others[number - 1]; }

  // Reduces `sources`, one per rank, into the first `target_count` of `targets`.
  void reduce_into_targets(size_t target_count, size_t bytes) {
    reducer.reduce(*call, sources, std::span(targets).first(target_count), bytes);
  }

  // Gives each rank's target that rank's result of a scan. The highest comes first, so a target may be its source.
  void scan_into_targets(size_t bytes) {
    const int own = call->collective == Collective::scan ? 1 : 0;
    for (int to = size - 1; to + own > 0; --to)
      reducer.reduce(*call, std::span(sources).first(to + own), {&targets[to], 1}, bytes);
  }

  // The nearest length to `bytes` that cuts no item of a user's function.
  [[nodiscard]] size_t in_whole_items(size_t bytes) const {
    return call->has_function() ? std::max(call->item_size(), round_down(bytes, call->item_size())) : bytes;
  }

  Lockstep& lockstep;
  const Membership& membership;
  Counters& counters;
  int rank;
  int size;
  size_t cache_per_rank;
  std::vector<int> others;
  Reducer reducer;
  std::vector<const std::byte*> sources;
  std::vector<std::byte*> targets;
  Window window;               // Of the ranks' heaps.
  const Heap* heap = nullptr;  // This rank's, once it is in the window.
  KernelCopies kernel;
  StreamingTrial streaming_trial;  // Of this rank as one that fills outboxes.

  const Call* call = nullptr;
  BlockMap in;
  BlockMap out;
  size_t block = 0;     // Bytes of the longest, on any rank.
  size_t piece = 0;     // Bytes of a block that move in one step: whole cache lines, or whole items.
  size_t received = 0;  // From a rank that fills its outbox after posting.
  bool exceeds_cache = false;
  bool streaming = false;  // And so the output is written past the cache.
};

// Takes step number `step` of a call, using what the others posted in the step before.
using Algorithm = Outcome (*)(LocalCall& local, size_t step);

}  // namespace unisono::impl
