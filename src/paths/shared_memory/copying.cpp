#include "paths/shared_memory/algorithms.h"

namespace unisono::impl::copying {
namespace {

// The piece of a block that was posted `age` steps before `step`.
Span piece_of_block(const Job& job, size_t step, size_t age) {
  return step < age ? Span{0, 0} : part_of(job.block, job.piece, step - age);
}

// Blocks that all fit into the post ride there.
bool uses_slots(const Job& job) { return job.size * job.block > Lockstep::kNoteBytes; }

const std::byte* slot_for_me(const Job& job, int from) {
  return uses_slots(job) ? job.lockstep.slot_from(from) : job.lockstep.inbox(from, job.block) + job.rank * job.block;
}

// Puts a piece of each rank's block into that rank's slot. Returns whether there was one.
bool deal_out(const Job& job, size_t step, size_t block_distance) {
  if (step != 0 && uses_slots(job)) job.lockstep.trade_slots();
  const Span piece = piece_of_block(job, step, 0);
  for (int to = 0; to < job.size && piece.bytes != 0; ++to) {
    if (to == job.rank) continue;
    job.copy_through_cache(uses_slots(job) ? job.lockstep.slot_to(to) : job.lockstep.outbox(job.block) + to * job.block,
                           job.call->in + to * block_distance + piece.offset, piece.bytes);
  }
  return piece.bytes != 0;
}

// Starts after this rank, so that the ranks do not all read one neighbour's cache at the same time.
int nth_after_me(const Job& job, int distance) {
  const int rank = job.rank + distance;
  return rank < job.size ? rank : rank - job.size;
}

// In place, a piece is overwritten one step after it was dealt out.
bool trade_blocks(const Job& job, size_t step, size_t block_distance) {
  const Span piece = piece_of_block(job, step, 1);
  for (int distance = 1; distance < job.size && piece.bytes != 0; ++distance) {
    const int from = nth_after_me(job, distance);
    job.deliver(job.call->out + from * job.block + piece.offset, slot_for_me(job, from), piece.bytes);
  }
  job.deliver(job.call->out + job.rank * job.block + piece.offset,
              job.call->in + job.rank * block_distance + piece.offset, piece.bytes);
  return deal_out(job, step, block_distance);
}

}  // namespace

bool barrier(Job& /*job*/, size_t step) { return step == 0; }

// Every rank posts its whole input and reduces everyone's. One step, but each rank reads n times the message.
bool all_reduce_at_once(Job& job, size_t step) {
  if (step == 0) {
    std::memcpy(job.lockstep.outbox(job.block), job.call->in, job.block);
    return true;
  }
  for (int from = 0; from < job.size; ++from) job.sources[from] = job.lockstep.inbox(from, job.block);
  job.sources[job.rank] = job.call->in;
  job.targets[0] = job.call->out;
  job.reduce_into_targets(1, job.block);
  return false;
}

// The message is cut into rounds of one piece per rank. A piece is dealt to its owner, reduced there in the next step,
// and collected in the third. Three rounds are in flight, so a round costs one post.
//
// The owner writes the result over each piece that it has just read, and the dealer refills the slot that it has just
// emptied. A cache line thus changes hands twice per round, with data each time. Separate slots for results take four
// trips, and measure half as fast.
bool all_reduce(Job& job, size_t step) {
  const size_t outbox_bytes = job.size * job.piece;
  const auto piece_of = [&](int owner, size_t age) {
    return step < age ? Span{0, 0} : part_of(job.block, job.piece, (step - age) * job.size + owner);
  };

  if (const Span mine = piece_of(job.rank, 1); mine.bytes != 0) {
    for (int distance = 1; distance < job.size; ++distance) {
      const int from = nth_after_me(job, distance);
      job.sources[from] = job.targets[distance - 1] = job.lockstep.inbox(from, outbox_bytes) + job.rank * job.piece;
    }
    job.sources[job.rank] = job.call->in + mine.offset;
    job.targets.back() = job.call->out + mine.offset;
    job.reduce_into_targets(job.streaming ? job.size - 1 : job.size, mine.bytes);
    if (job.streaming) job.deliver(job.targets.back(), job.targets.front(), mine.bytes);
  }
  for (int distance = 1; distance < job.size; ++distance) {
    const int owner = nth_after_me(job, distance);
    std::byte* const slot = job.lockstep.outbox(outbox_bytes) + owner * job.piece;
    const Span result = piece_of(owner, 2);
    const Span input = piece_of(owner, 0);
    if (result.bytes != 0) {
      std::byte* const out = job.call->out + result.offset;
      job.streaming ? copy_streaming(out, slot, result.bytes) : copy_ahead(out, slot, result.bytes, true);
    }
    if (input.bytes != 0) job.copy_through_cache(slot, job.call->in + input.offset, input.bytes);
  }
  return step == 0 || piece_of(0, 1).bytes != 0;
}

bool reduce_scatter(Job& job, size_t step) {
  if (const Span piece = piece_of_block(job, step, 1); piece.bytes != 0) {
    for (int from = 0; from < job.size; ++from) job.sources[from] = slot_for_me(job, from);
    job.sources[job.rank] = job.call->in + job.rank * job.block + piece.offset;
    job.targets[0] = job.call->out + piece.offset;
    job.reduce_into_targets(1, piece.bytes);
  }
  return deal_out(job, step, job.block);
}

bool all_to_all(Job& job, size_t step) { return trade_blocks(job, step, job.block); }

bool all_gather_of_two(Job& job, size_t step) { return trade_blocks(job, step, 0); }

bool all_gather(Job& job, size_t step) {
  const Span posted = piece_of_block(job, step, 1);
  for (int distance = 0; distance < job.size && posted.bytes != 0; ++distance) {
    const int from = nth_after_me(job, distance);
    job.deliver(job.call->out + from * job.block + posted.offset,
                from == job.rank ? job.call->in + posted.offset : job.lockstep.inbox(from, job.block), posted.bytes);
  }
  const Span next = piece_of_block(job, step, 0);
  if (next.bytes == 0) return false;
  copy_ahead(job.lockstep.outbox(job.block), job.call->in + next.offset, next.bytes);
  return true;
}

bool broadcast(Job& job, size_t step) {
  const Span posted = piece_of_block(job, step, 1);
  const Span next = piece_of_block(job, step, 0);
  if (job.rank == job.call->root) {
    if (next.bytes != 0) copy_ahead(job.lockstep.outbox(job.block), job.call->in + next.offset, next.bytes);
  } else if (posted.bytes != 0) {
    job.deliver(job.call->out + posted.offset, job.lockstep.inbox(job.call->root, job.block), posted.bytes);
  }
  return next.bytes != 0;
}

}  // namespace unisono::impl::copying
