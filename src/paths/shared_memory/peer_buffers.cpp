#include <algorithm>

#include "paths/shared_memory/algorithms.h"
#include "paths/shared_memory/lengths.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

constexpr size_t kTileBytes = 8 * kKiB;

struct Buffers {
  const std::byte* in;
  std::byte* out;
};

const BufferPlaces& places_of(const LocalCall& local, int rank) {
  return *reinterpret_cast<const BufferPlaces*>(local.lockstep.inbox(rank, sizeof(BufferPlaces)));
}

bool has_table(const Call& call) { return call.in_blocks.counts != nullptr; }

Buffers buffers_of(const LocalCall& local, int rank) {
  return {local.window.at(rank, places_of(local, rank).in), local.window.at(rank, places_of(local, rank).out)};
}

// That rank's blocks for this one, in a call whose input has a block for each.
Buffers blocks_of(const LocalCall& local, int rank) {
  if (has_table(*local.call)) {
    const Lockstep::BlockEntry& entry = local.lockstep.table(rank)[local.rank];
    const uintptr_t base = places_of(local, rank).base;
    return {local.window.at(rank, entry.in - base), local.window.at(rank, entry.out - base)};
  }
  const size_t offset = local.rank * local.block;
  return {local.window.at(rank, places_of(local, rank).in + offset),
          local.window.at(rank, places_of(local, rank).out + offset)};
}

Span share_of(size_t bytes, int shares, int index, size_t grain = kCacheLine) {
  return part_of(bytes, round_up(divide_up(bytes, shares), grain), index);
}

// Each rank reduces its share of all inputs into all outputs. Nobody else touches that share, so in place is safe.
Span own_share(const LocalCall& local) {
  return share_of(local.block, local.size, local.rank, local.in_whole_items(kCacheLine));
}

// An output that the call does not use gets an address too, which nobody reads.
void point_at(LocalCall& local, size_t offset) {
  for (int rank = 0; rank < local.size; ++rank) {
    local.sources[rank] = local.window.at(rank, places_of(local, rank).in + offset);
    local.targets[rank] = local.window.at(rank, places_of(local, rank).out + offset);
  }
}

void all_reduce(LocalCall& local) {
  const Span share = own_share(local);
  point_at(local, share.offset);
  if (!local.streaming || local.call->has_function()) return local.reduce_into_targets(local.size, share.bytes);
  alignas(kCacheLine) std::array<std::byte, kTileBytes> tile;
  local.targets[0] = tile.data();
  for (size_t done = 0; done < share.bytes; done += kTileBytes) {
    const size_t bytes = std::min(kTileBytes, share.bytes - done);
    local.reduce_into_targets(1, bytes);
    for (int rank = 0; rank < local.size; ++rank) {
      local.deliver(buffers_of(local, rank).out + share.offset + done, tile.data(), bytes);
      local.sources[rank] += bytes;
    }
  }
}

void reduce(LocalCall& local) {
  const Span share = own_share(local);
  point_at(local, share.offset);
  local.targets[0] = local.targets[local.call->root];
  local.reduce_into_targets(1, share.bytes);
}

// It reads each input many times, so a tile at a time.
void scan(LocalCall& local) {
  const Span share = own_share(local);
  const size_t tile = local.in_whole_items(kTileBytes);
  for (size_t done = 0; done < share.bytes; done += tile) {
    point_at(local, share.offset + done);
    local.scan_into_targets(std::min(tile, share.bytes - done));
  }
}

void reduce_scatter(LocalCall& local) {
  for (int rank = 0; rank < local.size; ++rank) local.sources[rank] = blocks_of(local, rank).in;
  local.targets[0] = local.call->out;
  if (const size_t bytes = local.call->block_bytes(); bytes != 0) local.reduce_into_targets(1, bytes);
}

void all_gather(const LocalCall& local) {
  for (int nth = 0; nth < local.size; ++nth) {
    const int from = nth == 0 ? local.rank : local.nth_other(nth);
    local.deliver(local.call->out + local.out[from].offset, buffers_of(local, from).in, local.out[from].bytes);
  }
}

// The root would be idle, so it pushes the last share to everyone.
void broadcast(const LocalCall& local) {
  const int root = local.call->root;
  const Span pushed = share_of(local.block, local.size, local.size - 1);
  const std::byte* const data = buffers_of(local, root).in;
  if (local.rank != root) return local.deliver(local.call->out, data, pushed.offset);
  for (int rank = 0; rank < local.size; ++rank)
    local.deliver(buffers_of(local, rank).out + pushed.offset, data + pushed.offset, pushed.bytes);
}

// Two ranks of which either works in place must swap their blocks. Each takes one half of that swap.
void swap_blocks(const LocalCall& local, int other) {
  const Span half = share_of(local.in[other].bytes, 2, local.rank < other ? 0 : 1);
  const Buffers theirs = blocks_of(local, other);
  const Buffers own{local.call->in + local.in[other].offset, local.call->out + local.out[other].offset};
  alignas(kCacheLine) std::array<std::byte, kTileBytes> tile;
  for (size_t done = half.offset; done < half.offset + half.bytes; done += kTileBytes) {
    const size_t bytes = std::min(kTileBytes, half.offset + half.bytes - done);
    copy_plain(tile.data(), own.in + done, bytes);
    copy_plain(own.out + done, theirs.in + done, bytes);
    copy_plain(theirs.out + done, tile.data(), bytes);
  }
}

void all_to_all(const LocalCall& local) {
  for (int nth = 0; nth < local.size; ++nth) {
    const int from = nth == 0 ? local.rank : local.nth_other(nth);
    const Buffers theirs = blocks_of(local, from);
    const Span block = local.out[from];
    const bool is_in_place =
        theirs.in == theirs.out || local.call->in + local.in[from].offset == local.call->out + block.offset;
    if (from != local.rank && is_in_place && block.bytes == local.in[from].bytes) {
      swap_blocks(local, from);
    } else {
      local.deliver(local.call->out + block.offset, theirs.in, block.bytes);
    }
  }
}

void work_in_buffers(LocalCall& local) {
  const Loan loan(local.membership);
  switch (local.call->collective) {
    case Collective::all_reduce: return all_reduce(local);
    case Collective::reduce: return reduce(local);
    case Collective::scan:
    case Collective::exscan: return scan(local);
    case Collective::reduce_scatter:
    case Collective::reduce_scatterv: return reduce_scatter(local);
    case Collective::all_gather:
    case Collective::all_gatherv: return all_gather(local);
    case Collective::all_to_all:
    case Collective::all_to_allv: return all_to_all(local);
    default: return broadcast(local);
  }
}

void post_places(const LocalCall& local) {
  const Call& call = *local.call;
  auto& places = *new (local.lockstep.outbox(sizeof(BufferPlaces)))
                     BufferPlaces{{local.window.offset_of(local.rank, call.in)},
                                  local.window.offset_of(local.rank, call.out),
                                  local.heap != nullptr ? local.heap->region().handle() : Region::Handle{}};
  if (!has_table(call)) return;
  places.base = uintptr_t(local.window.at(local.rank, 0));
  post_block_table(local);
}

}  // namespace

// The first post says that the buffers are ready, and the second that this rank has let go of the others'.
Outcome run_in_peer_buffers(LocalCall& local, size_t step) {
  if (step == 0) post_places(local);
  if (step == 1) work_in_buffers(local);
  return step < 2 ? local.post() : Outcome::complete;
}

}  // namespace unisono::impl
