#include "paths/shared_memory/algorithms.h"

namespace unisono::impl::copying {
namespace {

// The piece of a block that was posted `age` steps before `step`.
Span piece_of_block(const Job& job, size_t step, size_t age) {
  return step < age ? Span{0, 0} : part_of(job.block, job.piece, step - age);
}

// Starts after this rank, so that the ranks do not all read one neighbour's cache at the same time.
int nth_after_me(const Job& job, int distance) {
  const int rank = job.rank + distance;
  return rank < job.size ? rank : rank - job.size;
}

void copy_outbox(const Job& job, std::byte* to, const std::byte* from, size_t bytes, bool streaming) {
  streaming ? copy_streaming(to, from, bytes) : job.copy_shared(to, from, bytes);
}

// Puts a piece of each rank's block into that rank's slot.
void deal_out(const Job& job, Span piece, size_t block_distance) {
  for (int distance = 1; distance < job.size && piece.bytes != 0; ++distance) {
    const int to = nth_after_me(job, distance);
    job.copy_through_cache(job.lockstep.slot_to(to), job.call->in + to * block_distance + piece.offset, piece.bytes);
  }
}

// Each rank reduces the pieces that it was dealt, and deals the next into the same slots.
Outcome reduce_blocks(Job& job, size_t step, size_t block_distance) {
  if (const Span piece = piece_of_block(job, step, 1); piece.bytes != 0) {
    for (int from = 0; from < job.size; ++from) job.sources[from] = job.lockstep.slot_from(from);
    job.sources[job.rank] = job.call->in + job.rank * block_distance + piece.offset;
    job.targets[0] = job.call->out + piece.offset;
    job.reduce_into_targets(1, piece.bytes);
    job.lockstep.trade_slots();
  }
  const Span next = piece_of_block(job, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  deal_out(job, next, block_distance);
  return job.post();
}

// In place, a piece is overwritten one step after it was dealt out.
Outcome trade_blocks(const Job& job, size_t step, size_t block_distance) {
  const Span piece = piece_of_block(job, step, 1);
  const Span next = piece_of_block(job, step, 0);
  if (step != 0) job.lockstep.trade_slots();
  for (int distance = 1; distance < job.size; ++distance) {
    const int other = nth_after_me(job, distance);
    std::byte* const slot = job.lockstep.slot_to(other);
    std::byte* const out = job.call->out + other * job.block + piece.offset;
    if (job.exceeds_cache) {
      turn_over(
          {slot, out, piece.bytes, job.call->in + other * block_distance + next.offset, next.bytes, job.streaming});
    } else {
      copy_plain(out, slot, piece.bytes);
    }
  }
  if (!job.exceeds_cache) deal_out(job, next, block_distance);
  if (next.bytes == 0) return Outcome::complete;
  const Outcome posted = job.post();
  // The rank's own piece, while the posts travel.
  job.deliver(job.call->out + job.rank * job.block + next.offset,
              job.call->in + job.rank * block_distance + next.offset, next.bytes);
  return posted;
}

// Posts first and fills afterwards, so that the others copy each part out while the root copies the next one in.
void fill_outbox(const Job& job, Span piece, bool streaming) {
  const size_t part = std::clamp(round_up(job.block / 16, kCacheLine), 4 * kKiB, 32 * kKiB);
  std::byte* const outbox = job.lockstep.outbox(Lockstep::kAreaBytes);
  job.lockstep.post_unfilled();
  for (size_t filled = 0; filled < piece.bytes;) {
    const size_t bytes = std::min(part, piece.bytes - filled);
    copy_outbox(job, outbox + filled, job.call->in + piece.offset + filled, bytes, streaming);
    job.lockstep.report_filled(filled += bytes);
  }
}

void fill_outbox_by_trial(Job& job, Span piece) {
  StreamingTrial& trial = job.streaming_trial;
  if (trial.is_running()) {
    const Stopwatch stopwatch;
    fill_outbox(job, piece, trial.streams());
    trial.record(stopwatch.elapsed(), piece.bytes);
  } else {
    fill_outbox(job, piece, trial.streams());
  }
  trial.count_fill();
}

Outcome send_piece(Job& job, Span piece) {
  cache_habits().has_chiplets ? fill_outbox_by_trial(job, piece) : fill_outbox(job, piece, false);
  return Outcome::posted;
}

// Takes as much of the piece as is there. Returns whether that was all.
bool receive_piece(Job& job, Span piece) {
  const int root = job.call->root;
  const std::byte* const inbox = job.lockstep.inbox(root, Lockstep::kAreaBytes);
  while (job.received < piece.offset + piece.bytes) {
    const size_t taken = job.received - piece.offset;
    const size_t bytes = job.lockstep.filled_by(root) - taken;
    if (bytes == 0) return false;
    copy_outbox(job, job.call->out + job.received, inbox + taken, bytes, job.streaming);
    job.received += bytes;
  }
  return true;
}

}  // namespace

// Both reduce the whole message. As many lines change hands as with halves, in one step fewer.
Outcome all_reduce_of_two(Job& job, size_t step) { return reduce_blocks(job, step, 0); }

// The message is cut into rounds of one piece per rank. A piece is dealt to its owner, reduced there in the next step,
// and collected in the third. Three rounds are in flight, so a round costs one post.
//
// The owner writes the result over each piece that it has just read, and the dealer refills the slot that it has just
// emptied. A cache line thus changes hands twice per round, with data each time. Separate slots for results take four
// trips.
Outcome all_reduce(Job& job, size_t step) {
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
    const Span result = piece_of(owner, 2);
    const Span input = piece_of(owner, 0);
    turn_over({.slot = job.lockstep.outbox(outbox_bytes) + owner * job.piece,
               .out = job.call->out + result.offset,
               .out_bytes = result.bytes,
               .in = job.call->in + input.offset,
               .in_bytes = input.bytes,
               .streaming = job.streaming});
  }
  return step == 0 || piece_of(0, 1).bytes != 0 ? job.post() : Outcome::complete;
}

Outcome reduce_scatter(Job& job, size_t step) { return reduce_blocks(job, step, job.block); }

Outcome all_to_all(Job& job, size_t step) { return trade_blocks(job, step, job.block); }

Outcome all_gather_of_two(Job& job, size_t step) { return trade_blocks(job, step, 0); }

Outcome all_gather(Job& job, size_t step) {
  const Span posted = piece_of_block(job, step, 1);
  for (int distance = 1; distance < job.size && posted.bytes != 0; ++distance) {
    const int from = nth_after_me(job, distance);
    job.deliver(job.call->out + from * job.block + posted.offset, job.lockstep.inbox(from, job.block), posted.bytes);
  }
  const Span next = piece_of_block(job, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  job.copy_shared(job.lockstep.outbox(job.block), job.call->in + next.offset, next.bytes);
  const Outcome outcome = job.post();
  job.deliver(job.call->out + job.rank * job.block + next.offset, job.call->in + next.offset, next.bytes);
  return outcome;
}

Outcome broadcast(Job& job, size_t step) {
  const bool is_root = job.rank == job.call->root;
  if (!is_root && !receive_piece(job, piece_of_block(job, step, 1))) return Outcome::awaits_root;
  const Span next = piece_of_block(job, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  return is_root ? send_piece(job, next) : job.post();
}

}  // namespace unisono::impl::copying
