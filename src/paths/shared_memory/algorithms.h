#pragma once

#include "memory/heap.h"
#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// Data goes through the outboxes, a piece per step: two copies, and memory that does not grow with the message.
namespace copying {
Outcome all_reduce_of_two(LocalCall& local, size_t step);
Outcome all_reduce(LocalCall& local, size_t step);
Outcome reduce_scatter(LocalCall& local, size_t step);
Outcome all_gather_of_two(LocalCall& local, size_t step);
Outcome all_gather(LocalCall& local, size_t step);
Outcome all_to_all(LocalCall& local, size_t step);
Outcome broadcast(LocalCall& local, size_t step);
}  // namespace copying

// What a rank posts first, with its buffers as offsets in the window.
struct BufferPlaces {
  uintptr_t in;
  uintptr_t out;
  Region::Handle heap;
};
static_assert(sizeof(BufferPlaces) <= Lockstep::kNoteBytes);

// For ranks that can address each other's buffers: they trade pointers, and nothing is copied twice.
Outcome run_in_peer_buffers(LocalCall& local, size_t step);

}  // namespace unisono::impl
