#include "paths/shared_memory/algorithms.h"

namespace unisono::impl::copying {
namespace {

// The piece of a block that was posted `age` steps before `step`.
Span piece_of_block(const LocalCall& local, size_t step, size_t age) {
  return step < age ? Span{0, 0} : part_of(local.block, local.piece, step - age);
}

// Starts after this rank, so that the ranks do not all read one neighbour's cache at the same time.
int nth_after_me(const LocalCall& local, int distance) {
  const int rank = local.rank + distance;
  return rank < local.size ? rank : rank - local.size;
}

void copy_outbox(const LocalCall& local, std::byte* to, const std::byte* from, size_t bytes, bool streaming) {
  streaming ? copy_streaming(to, from, bytes) : local.copy_shared(to, from, bytes);
}

// Puts a piece of each rank's block into that rank's slot.
void deal_out(const LocalCall& local, Span piece, size_t block_distance) {
  for (int distance = 1; distance < local.size && piece.bytes != 0; ++distance) {
    const int to = nth_after_me(local, distance);
    local.copy_through_cache(local.lockstep.slot_to(to), local.call->in + to * block_distance + piece.offset,
                             piece.bytes);
  }
}

// Each rank reduces the pieces that it was dealt, and deals the next into the same slots.
Outcome reduce_blocks(LocalCall& local, size_t step, size_t block_distance) {
  if (const Span piece = piece_of_block(local, step, 1); piece.bytes != 0) {
    for (int from = 0; from < local.size; ++from) local.sources[from] = local.lockstep.slot_from(from);
    local.sources[local.rank] = local.call->in + local.rank * block_distance + piece.offset;
    local.targets[0] = local.call->out + piece.offset;
    local.reduce_into_targets(1, piece.bytes);
    local.lockstep.trade_slots();
  }
  const Span next = piece_of_block(local, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  deal_out(local, next, block_distance);
  return local.post();
}

// In place, a piece is overwritten one step after it was dealt out.
Outcome trade_blocks(const LocalCall& local, size_t step, size_t block_distance) {
  const Span piece = piece_of_block(local, step, 1);
  const Span next = piece_of_block(local, step, 0);
  if (step != 0) local.lockstep.trade_slots();
  for (int distance = 1; distance < local.size; ++distance) {
    const int other = nth_after_me(local, distance);
    std::byte* const slot = local.lockstep.slot_to(other);
    std::byte* const out = local.call->out + other * local.block + piece.offset;
    if (local.exceeds_cache) {
      turn_over(
          {slot, out, piece.bytes, local.call->in + other * block_distance + next.offset, next.bytes, local.streaming});
    } else {
      copy_plain(out, slot, piece.bytes);
    }
  }
  if (!local.exceeds_cache) deal_out(local, next, block_distance);
  if (next.bytes == 0) return Outcome::complete;
  const Outcome posted = local.post();
  // The rank's own piece, while the posts travel.
  local.deliver(local.call->out + local.rank * local.block + next.offset,
                local.call->in + local.rank * block_distance + next.offset, next.bytes);
  return posted;
}

// Posts first and fills afterwards, so that the others copy each part out while the root copies the next one in.
void fill_outbox(const LocalCall& local, Span piece, bool streaming) {
  const size_t part = std::clamp(round_up(local.block / 16, kCacheLine), 4 * kKiB, 32 * kKiB);
  std::byte* const outbox = local.lockstep.outbox(Lockstep::kAreaBytes);
  local.lockstep.post_unfilled();
  for (size_t filled = 0; filled < piece.bytes;) {
    const size_t bytes = std::min(part, piece.bytes - filled);
    copy_outbox(local, outbox + filled, local.call->in + piece.offset + filled, bytes, streaming);
    local.lockstep.report_filled(filled += bytes);
  }
}

void fill_outbox_by_trial(LocalCall& local, Span piece) {
  StreamingTrial& trial = local.streaming_trial;
  if (trial.is_running()) {
    const Stopwatch stopwatch;
    fill_outbox(local, piece, trial.streams());
    trial.record(stopwatch.elapsed(), piece.bytes);
  } else {
    fill_outbox(local, piece, trial.streams());
  }
  trial.count_fill();
}

Outcome send_piece(LocalCall& local, Span piece) {
  cache_habits().has_chiplets ? fill_outbox_by_trial(local, piece) : fill_outbox(local, piece, false);
  return Outcome::posted;
}

// Takes as much of the piece as is there. Returns whether that was all.
bool receive_piece(LocalCall& local, Span piece) {
  const int root = local.call->root;
  const std::byte* const inbox = local.lockstep.inbox(root, Lockstep::kAreaBytes);
  while (local.received < piece.offset + piece.bytes) {
    const size_t taken = local.received - piece.offset;
    const size_t bytes = local.lockstep.filled_by(root) - taken;
    if (bytes == 0) return false;
    copy_outbox(local, local.call->out + local.received, inbox + taken, bytes, local.streaming);
    local.received += bytes;
  }
  return true;
}

}  // namespace

// Both reduce the whole message. As many lines change hands as with halves, in one step fewer.
Outcome all_reduce_of_two(LocalCall& local, size_t step) { return reduce_blocks(local, step, 0); }

// The message is cut into rounds of one piece per rank. A piece is dealt to its owner, reduced there in the next step,
// and collected in the third. Three rounds are in flight, so a round costs one post.
//
// The owner writes the result over each piece that it has just read, and the dealer refills the slot that it has just
// emptied. A cache line thus changes hands twice per round, with data each time. Separate slots for results take four
// trips.
Outcome all_reduce(LocalCall& local, size_t step) {
  const size_t outbox_bytes = local.size * local.piece;
  const auto piece_of = [&](int owner, size_t age) {
    return step < age ? Span{0, 0} : part_of(local.block, local.piece, (step - age) * local.size + owner);
  };

  if (const Span mine = piece_of(local.rank, 1); mine.bytes != 0) {
    for (int distance = 1; distance < local.size; ++distance) {
      const int from = nth_after_me(local, distance);
      local.sources[from] = local.targets[distance - 1] =
          local.lockstep.inbox(from, outbox_bytes) + local.rank * local.piece;
    }
    local.sources[local.rank] = local.call->in + mine.offset;
    local.targets.back() = local.call->out + mine.offset;
    local.reduce_into_targets(local.streaming ? local.size - 1 : local.size, mine.bytes);
    if (local.streaming) local.deliver(local.targets.back(), local.targets.front(), mine.bytes);
  }
  for (int distance = 1; distance < local.size; ++distance) {
    const int owner = nth_after_me(local, distance);
    const Span result = piece_of(owner, 2);
    const Span input = piece_of(owner, 0);
    turn_over({.slot = local.lockstep.outbox(outbox_bytes) + owner * local.piece,
               .out = local.call->out + result.offset,
               .out_bytes = result.bytes,
               .in = local.call->in + input.offset,
               .in_bytes = input.bytes,
               .streaming = local.streaming});
  }
  return step == 0 || piece_of(0, 1).bytes != 0 ? local.post() : Outcome::complete;
}

Outcome reduce_scatter(LocalCall& local, size_t step) { return reduce_blocks(local, step, local.block); }

Outcome all_to_all(LocalCall& local, size_t step) { return trade_blocks(local, step, local.block); }

Outcome all_gather_of_two(LocalCall& local, size_t step) { return trade_blocks(local, step, 0); }

Outcome all_gather(LocalCall& local, size_t step) {
  const Span posted = piece_of_block(local, step, 1);
  for (int distance = 1; distance < local.size && posted.bytes != 0; ++distance) {
    const int from = nth_after_me(local, distance);
    local.deliver(local.call->out + from * local.block + posted.offset, local.lockstep.inbox(from, local.block),
                  posted.bytes);
  }
  const Span next = piece_of_block(local, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  local.copy_shared(local.lockstep.outbox(local.block), local.call->in + next.offset, next.bytes);
  const Outcome outcome = local.post();
  local.deliver(local.call->out + local.rank * local.block + next.offset, local.call->in + next.offset, next.bytes);
  return outcome;
}

Outcome broadcast(LocalCall& local, size_t step) {
  const bool is_root = local.rank == local.call->root;
  if (!is_root && !receive_piece(local, piece_of_block(local, step, 1))) return Outcome::awaits_root;
  const Span next = piece_of_block(local, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  return is_root ? send_piece(local, next) : local.post();
}

}  // namespace unisono::impl::copying
