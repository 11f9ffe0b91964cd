#pragma once

#include "os/shared_heap.h"
#include "paths/shared_memory/job.h"

namespace unisono::impl {

// Data goes through the outboxes, a piece per step: two copies, and memory that does not grow with the message.
namespace copying {
Outcome all_reduce_of_two(Job& job, size_t step);
Outcome all_reduce(Job& job, size_t step);
Outcome reduce_scatter(Job& job, size_t step);
Outcome all_gather_of_two(Job& job, size_t step);
Outcome all_gather(Job& job, size_t step);
Outcome all_to_all(Job& job, size_t step);
Outcome broadcast(Job& job, size_t step);
}  // namespace copying

// What a rank posts first, with its buffers as offsets from its base.
struct BufferPlaces {
  uintptr_t in;
  uintptr_t out;
  SharedHeap::Label heap;
};
static_assert(sizeof(BufferPlaces) <= Lockstep::kNoteBytes);

// For ranks that can address each other's buffers: they trade pointers, and nothing is copied twice.
Outcome run_in_peer_buffers(Job& job, size_t step);

}  // namespace unisono::impl
