#pragma once

#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// Data goes through the outboxes, a piece per step: two copies, and memory that does not grow with the message.
namespace copying {
Outcome reduce_blocks(LocalCall& local, size_t step);     // reduce_scatter, and a short all_reduce of two.
Outcome reduce_in_rounds(LocalCall& local, size_t step);  // all_reduce, reduce and scans.
Outcome reduce_of_two(LocalCall& local, size_t step);
Outcome trade_blocks(LocalCall& local, size_t step);  // all_to_all, and all_gather of two.
Outcome all_gather(LocalCall& local, size_t step);
Outcome broadcast(LocalCall& local, size_t step);

// The rank that fills its outbox after posting, in a broadcast or a reduce of two.
int sender_of(const LocalCall& local);
}  // namespace copying

// What a rank posts first, with its buffers as offsets in the window. A v-form has `base` in place of the two: its
// table has each block's address, and that is the address of the heap.
struct BufferPlaces {
  union {
    uintptr_t in;
    uintptr_t base;
  };
  uintptr_t out;
  Region::Handle heap;
};

// For ranks that can address each other's buffers: they trade pointers, and nothing is copied twice.
Outcome run_in_peer_buffers(LocalCall& local, size_t step);

// For an all_to_all in which nobody works in place: each rank has the kernel fetch its blocks from the others' inputs.
Outcome run_by_kernel_reads(LocalCall& local, size_t step);

}  // namespace unisono::impl
