#include "paths/shared_memory/lengths.h"

#include "engine/executor.h"

namespace unisono::impl {
namespace {

bool sends_to(const Call& call, int sender, int receiver) {
  const Root root = info(call.collective).root;
  return sender != receiver && (root == Root::none || call.root == (root == Root::has_the_input ? sender : receiver));
}

bool has_many_blocks(const Call& call, int rank) {
  return info(call.collective).root == Root::none || rank == call.root;
}

}  // namespace

void post_block_table(const LocalCall& local) {
  const auto in = uintptr_t(local.call->in);
  const auto out = uintptr_t(local.call->out);
  // The root of a gather sends nothing, and shows its room instead.
  const bool shows_room = info(local.call->collective).root == Root::has_the_output;
  for (int other = 0; Lockstep::BlockEntry& entry : std::span(local.lockstep.next_table(), local.size)) {
    const Span from = local.in[other];
    const Span to = local.out[other++];
    entry.in = in + from.offset;
    entry.out = out + to.offset;
    entry.in_bytes = shows_room ? to.bytes : from.bytes;
    entry.moved.store(0, std::memory_order_relaxed);
  }
}

void post_lengths(const LocalCall& local) {
  const Call& call = *local.call;
  const int rank = local.rank;
  const bool has_many = has_many_blocks(call, rank);
  const int first = has_many ? 0 : call.root;
  const int end = has_many ? local.size : call.root + 1;
  // A rank sends to all of these or to none, so any one of them tells.
  const int any_other = has_many ? int{rank == 0} : call.root;
  const bool sends = sends_to(call, rank, any_other);
  const bool receives = sends_to(call, any_other, rank);
  uint64_t balance = 0;
  for (int other = first; other < end; ++other) {
    if (other == rank) continue;
    if (sends) balance += local.in[other].bytes * weight_of(rank, other);
    if (receives) balance -= local.out[other].bytes * weight_of(other, rank);
  }
  local.lockstep.next_lengths() = {balance, local.block};
  if (has_many) post_block_table(local);
}

std::optional<size_t> compare_lengths(LocalCall& local) {
  uint64_t balance = 0;
  size_t longest = 0;
  for (int rank = 0; rank < local.size; ++rank) {
    balance += local.lockstep.lengths(rank).balance;
    longest = std::max(longest, local.lockstep.lengths(rank).longest);
  }
  if (balance == 0) return longest;
  const Call& call = *local.call;
  for (int sender = 0; sender < local.size; ++sender) {
    if (!sends_to(call, sender, local.rank)) continue;
    const size_t sent = has_many_blocks(call, sender) ? local.lockstep.table(sender)[local.rank].in_bytes
                                                      : local.lockstep.lengths(sender).longest;
    if (sent < local.out[sender].bytes && call.signature.accepts_shorter()) local.out.shorten(sender, sent);
    if (const size_t expected = local.out[sender].bytes; sent != expected)
      throw length_mismatch(local.membership, call, sender, sent / call.element_size(), expected / call.element_size());
  }
  // A member of a gather may write straight into the root's buffer. All other receivers take their blocks themselves.
  const bool overflows = call.collective == Collective::gatherv && local.rank != call.root &&
                         local.block > local.lockstep.table(call.root)[local.rank].in_bytes;
  return call.signature.accepts_shorter() && !overflows ? std::optional(longest) : std::nullopt;
}

}  // namespace unisono::impl
