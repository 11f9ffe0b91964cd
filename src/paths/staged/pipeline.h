#pragma once

#include <functional>

#include "base/counters.h"
#include "base/steps.h"
#include "engine/geometry.h"
#include "paths/staged/copier.h"

namespace unisono::impl {

// Runs a call as a row of calls on pinned memory, each on one chunk of every block. While the host works on a chunk,
// later ones are copied out of the device and earlier ones back.
//
// The copies can all be enqueued ahead, behind waits for the host; the caller's stream then needs no thread to wait.
// Otherwise each is enqueued when it can run.
class Pipeline {
 public:
  using HostCall = std::function<Steps(const Arguments& chunk)>;

  // `longest` is the most elements in any block of any rank. `chunk_bytes` is the same on all ranks.
  Pipeline(const Call& call, int rank, int ranks, size_t longest, size_t chunk_bytes, std::shared_ptr<Copier> copier);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  // If the call is unfinished, waits a bounded time for the copies that are under way.
  ~Pipeline();

  [[nodiscard]] uint64_t reserve_chunks() const { return copier_->reserve_chunks(chunks_); }
  void enqueue_all(uint64_t first_chunk);
  // Without `first_chunk`, it enqueues the copies itself.
  Steps run(std::optional<uint64_t> first_chunk, HostCall host_call, Counters& counters);

 private:
  [[nodiscard]] int block_count(Direction direction) const;
  [[nodiscard]] bool on_device(Direction direction) const;
  // Calls visit(place in the caller's buffer, place in the slot, bytes) for each block. Returns the bytes of all.
  template <class Visit>
  size_t for_each_block(Direction direction, uint64_t chunk, Visit visit) const;
  void enqueue(Direction direction, uint64_t chunk, bool may_be_early);
  void enqueue_step(uint64_t step, bool may_be_early);
  Steps await_copied(Direction direction, uint64_t chunks, bool may_ask);
  Arguments describe_chunk(uint64_t chunk);

  const Call& call_;
  int rank_;
  std::shared_ptr<Copier> copier_;
  Geometry geometry_;
  size_t chunk_items_;
  uint64_t chunks_;
  uint64_t first_ = 0;
  std::array<uint64_t, 2> unconfirmed_{};  // By direction: the count that this call's enqueued copies will reach.
  std::array<std::vector<size_t>, 2> counts_;
};

}  // namespace unisono::impl
