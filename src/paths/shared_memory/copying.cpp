#include "paths/shared_memory/algorithms.h"

namespace unisono::impl::copying {
namespace {

// The piece of the longest block that was posted `age` steps before `step`.
Span piece_of_block(const LocalCall& local, size_t step, size_t age) {
  return step < age ? Span{0, 0} : part_of(local.block, local.piece, step - age);
}

// Puts a piece of each rank's block into that rank's slot.
void deal_out(const LocalCall& local, Span piece) {
  for (int nth = 1; nth < local.size && piece.bytes != 0; ++nth) {
    const int to = local.nth_other(nth);
    const Span dealt = clip(local.in[to], piece);
    local.copy_through_cache(local.lockstep.slot_to(to), local.call->in + dealt.offset, dealt.bytes);
  }
}

// The few bytes of a rank of an all_to_allv travel together, a block every `longest` bytes, and not in a line each.
bool deals_compactly(const LocalCall& local, size_t longest) {
  constexpr size_t kMostCompactBytes = 256;
  return local.call->collective == Collective::all_to_allv && longest * local.size <= kMostCompactBytes;
}

void deal_compactly(const LocalCall& local) {
  std::byte* place = local.lockstep.outbox(local.block * (local.size - 1));
  for (int to = 0; to < local.size; ++to) {
    if (to == local.rank) continue;
    copy_plain(place, local.call->in + local.in[to].offset, local.in[to].bytes);
    place += local.block;
  }
}

// Where the first piece from that rank lies, once the slots have been traded.
std::byte* first_piece_from(const LocalCall& local, int from) {
  if (local.call->collective == Collective::all_to_allv) {
    if (const size_t longest = local.lockstep.lengths(from).longest; deals_compactly(local, longest))
      return local.lockstep.inbox(from, longest * (local.size - 1)) + place_among_others(local.rank, from) * longest;
  }
  return local.lockstep.slot_to(from);
}

// While the posts travel.
void deliver_own(const LocalCall& local, Span piece) {
  const Span own = clip(local.in[local.rank], piece);
  local.deliver(local.call->out + clip(local.out[local.rank], piece).offset, local.call->in + own.offset, own.bytes);
}

// After the post. Two ranks use their slot: if they take turns, each then writes lines that it has just read.
std::byte* spread_piece(const LocalCall& local, int sender) {
  return local.size == 2 ? local.lockstep.slot_between(sender, 1 - sender)
                         : local.lockstep.inbox(sender, Lockstep::kAreaBytes);
}

// Posts first and fills afterwards, so that the others take each part out while this rank copies the next one in.
void fill_outbox(const LocalCall& local, Span piece, bool streaming) {
  const size_t part = std::clamp(round_up(local.block / 16, kCacheLine), 4 * kKiB, 32 * kKiB);
  local.lockstep.post_unfilled();
  std::byte* const outbox = spread_piece(local, local.rank);
  for (size_t filled = 0; filled < piece.bytes;) {
    const size_t bytes = std::min(part, piece.bytes - filled);
    local.copy_shared(outbox + filled, local.call->in + piece.offset + filled, bytes, streaming);
    local.lockstep.report_filled(filled += bytes);
  }
}

// One rank's input goes to all others, which `take(from, bytes)` as much of it as is there.
template <class Take>
Outcome spread(LocalCall& local, size_t step, const Take& take) {
  const int sender = sender_of(local);
  const Span piece = piece_of_block(local, step, 1);
  while (local.rank != sender && local.received < piece.offset + piece.bytes) {
    const size_t taken = local.received - piece.offset;
    size_t bytes = local.lockstep.filled_by(sender) - taken;
    if (local.call->has_function()) bytes = round_down(bytes, local.call->item_size());
    if (bytes == 0) return Outcome::awaits_filling;
    take(spread_piece(local, sender) + taken, bytes);
    local.received += bytes;
  }
  if (local.size == 2 && step != 0) local.lockstep.trade_slots();
  const Span next = piece_of_block(local, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  if (local.rank != sender) return local.post();
  local.streaming_trial.fill(next.bytes, [&](bool streaming) { fill_outbox(local, next, streaming); });
  if (step == 0 || next.offset + next.bytes != local.block) return Outcome::posted;
  if (local.size == 2) local.lockstep.trade_slots();  // As the other will in its last step.
  return Outcome::leaves;
}

// The owner writes each result over the piece that it has just read from that rank.
void reduce_own_piece(LocalCall& local, Span mine) {
  const Call& call = *local.call;
  const auto slot_of = [&](int rank) {
    return local.lockstep.inbox(rank, local.size * local.piece) + local.rank * local.piece;
  };
  const auto target_for = [&](int rank) {
    return rank == local.rank && call.out != nullptr ? call.out + mine.offset : slot_of(rank);
  };
  for (int rank = 0; rank < local.size; ++rank) local.sources[rank] = slot_of(rank);
  local.sources[local.rank] = call.in + mine.offset;
  if (call.collective == Collective::all_reduce) {
    for (int nth = 1; nth < local.size; ++nth) local.targets[nth - 1] = target_for(local.nth_other(nth));
    local.targets.back() = target_for(local.rank);
    local.reduce_into_targets(local.streaming ? local.size - 1 : local.size, mine.bytes);
    if (local.streaming) local.deliver(local.targets.back(), local.targets.front(), mine.bytes);
  } else if (call.collective == Collective::reduce) {
    local.targets[0] = target_for(call.root);
    local.reduce_into_targets(1, mine.bytes);
  } else {
    for (int rank = 0; rank < local.size; ++rank) local.targets[rank] = target_for(rank);
    local.scan_into_targets(mine.bytes);
  }
}

}  // namespace

int sender_of(const LocalCall& local) {
  return local.call->collective == Collective::broadcast ? local.call->root : 1 - local.call->root;
}

// Each rank reduces the pieces that it was dealt, and deals the next into the same slots. In an all_reduce of two, both
// are dealt the whole message: as many lines change hands as with halves, in one step fewer.
Outcome reduce_blocks(LocalCall& local, size_t step) {
  const Span piece = piece_of_block(local, step, 1);
  if (const Span own = clip(local.in[local.rank], piece); own.bytes != 0) {
    for (int from = 0; from < local.size; ++from) local.sources[from] = local.lockstep.slot_from(from);
    local.sources[local.rank] = local.call->in + own.offset;
    local.targets[0] = local.call->out + piece.offset;
    local.reduce_into_targets(1, own.bytes);
  }
  if (step != 0) local.lockstep.trade_slots();
  const Span next = piece_of_block(local, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  deal_out(local, next);
  return local.post();
}

// The message is cut into rounds of one piece per rank. A piece is dealt to its owner, reduced there in the next step,
// and collected in the third. Three rounds are in flight, so a round costs one post.
//
// The owner writes the result over each piece that it has just read, and the dealer refills the slot that it has just
// emptied. A cache line thus changes hands twice per round, with data each time. Separate slots for results take four
// trips.
Outcome reduce_in_rounds(LocalCall& local, size_t step) {
  const bool collects = local.call->out != nullptr;
  const auto piece_of = [&](int owner, size_t age) {
    return step < age ? Span{0, 0} : part_of(local.block, local.piece, (step - age) * local.size + owner);
  };

  if (const Span mine = piece_of(local.rank, 1); mine.bytes != 0) reduce_own_piece(local, mine);
  for (int nth = 1; nth < local.size; ++nth) {
    const int owner = local.nth_other(nth);
    const Span result = collects ? piece_of(owner, 2) : Span{0, 0};
    const Span input = piece_of(owner, 0);
    turn_over({.slot = local.lockstep.outbox(local.size * local.piece) + owner * local.piece,
               .out = local.call->out + result.offset,
               .out_bytes = result.bytes,
               .in = local.call->in + input.offset,
               .in_bytes = input.bytes,
               .streaming = local.streaming});
  }
  if (step != 0 && piece_of(0, 1).bytes == 0) return Outcome::complete;
  local.lockstep.post();
  return !collects && piece_of(0, 0).bytes == 0 ? Outcome::leaves : Outcome::posted;
}

Outcome reduce_of_two(LocalCall& local, size_t step) {
  return spread(local, step, [&](const std::byte* theirs, size_t bytes) {
    local.sources[local.rank] = local.call->in + local.received;
    local.sources[1 - local.rank] = theirs;
    local.targets[0] = local.call->out + local.received;
    local.reduce_into_targets(1, bytes);
  });
}

// In place, a piece is overwritten one step after it was dealt out. The first step is taken even with nothing to deal,
// since a rank of an all_to_allv knows only its own lengths until then.
Outcome trade_blocks(LocalCall& local, size_t step) {
  const Span piece = piece_of_block(local, step, 1);
  const Span next = piece_of_block(local, step, 0);
  if (step != 0) local.lockstep.trade_slots();
  for (int nth = 1; nth < local.size && step == 1 && piece.bytes <= kPrefetchBytes; ++nth)
    prefetch_to_read(first_piece_from(local, local.nth_other(nth)), piece.bytes);
  for (int nth = 1; nth < local.size && step != 0; ++nth) {
    const int other = local.nth_other(nth);
    std::byte* const slot = local.lockstep.slot_to(other);
    const Span taken = clip(local.out[other], piece);
    const std::byte* const source = step == 1 ? first_piece_from(local, other) : slot;
    if (!local.exceeds_cache || source != slot) copy_plain(local.call->out + taken.offset, source, taken.bytes);
    if (!local.exceeds_cache) continue;
    const Span dealt = clip(local.in[other], next);
    turn_over({slot, local.call->out + taken.offset, source == slot ? taken.bytes : 0, local.call->in + dealt.offset,
               dealt.bytes, local.streaming});
  }
  const bool is_compact = step == 0 && deals_compactly(local, local.block);
  if (is_compact) {
    deal_compactly(local);
  } else if (step == 0 || !local.exceeds_cache) {
    deal_out(local, next);
  }
  if (step != 0 && next.bytes == 0) return Outcome::complete;
  local.lockstep.post();
  if (is_compact) local.lockstep.note_lent(local.block * (local.size - 1));
  deliver_own(local, next);
  return Outcome::posted;
}

Outcome all_gather(LocalCall& local, size_t step) {
  const Span posted = piece_of_block(local, step, 1);
  for (int nth = 1; nth < local.size && posted.bytes != 0; ++nth) {
    const int from = local.nth_other(nth);
    const Span taken = clip(local.out[from], posted);
    local.deliver(local.call->out + taken.offset, local.lockstep.inbox(from, local.block), taken.bytes);
  }
  const Span next = piece_of_block(local, step, 0);
  if (next.bytes == 0) return Outcome::complete;
  const Span own = clip(local.in[local.rank], next);
  local.copy_shared(local.lockstep.outbox(local.block), local.call->in + own.offset, own.bytes);
  local.lockstep.post();
  local.lockstep.note_lent(own.bytes);
  deliver_own(local, next);
  return Outcome::posted;
}

Outcome broadcast(LocalCall& local, size_t step) {
  return spread(local, step, [&](const std::byte* from, size_t bytes) {
    local.copy_shared(local.call->out + local.received, from, bytes, local.streaming);
  });
}

}  // namespace unisono::impl::copying
