#pragma once

#include "os/shared_heap.h"
#include "paths/shared_memory/job.h"

namespace unisono::impl {

// Data goes through the outboxes, a piece per step: two copies, and memory that does not grow with the message.
namespace copying {
bool barrier(Job& job, size_t step);
bool all_reduce_at_once(Job& job, size_t step);
bool all_reduce(Job& job, size_t step);
bool reduce_scatter(Job& job, size_t step);
bool all_gather_of_two(Job& job, size_t step);
bool all_gather(Job& job, size_t step);
bool all_to_all(Job& job, size_t step);
bool broadcast(Job& job, size_t step);
}  // namespace copying

// What a rank posts first, with its buffers as offsets from its base.
struct BufferPlaces {
  uintptr_t in;
  uintptr_t out;
  SharedHeap::Label heap;
};
static_assert(sizeof(BufferPlaces) <= Lockstep::kNoteBytes);

// For ranks that can address each other's buffers: they trade pointers, and nothing is copied twice.
bool run_in_peer_buffers(Job& job, size_t step);

}  // namespace unisono::impl
