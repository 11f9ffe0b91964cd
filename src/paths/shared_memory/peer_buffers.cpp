#include <algorithm>

#include "paths/shared_memory/algorithms.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

constexpr size_t kTileBytes = 8 * kKiB;

struct Buffers {
  const std::byte* in;
  std::byte* out;
};

Buffers buffers_of(const LocalCall& local, int rank) {
  const auto& places = *reinterpret_cast<const BufferPlaces*>(local.lockstep.inbox(rank, sizeof(BufferPlaces)));
  return {local.window.at(rank, places.in), local.window.at(rank, places.out)};
}

Span share_of(size_t bytes, int shares, int index) {
  return part_of(bytes, round_up(divide_up(bytes, shares), kCacheLine), index);
}

// Each rank reduces its share of all inputs into all outputs. Nobody else touches that share, so in place is safe.
void all_reduce(LocalCall& local) {
  const Span share = share_of(local.block, local.size, local.rank);
  for (int rank = 0; rank < local.size; ++rank) {
    local.sources[rank] = buffers_of(local, rank).in + share.offset;
    local.targets[rank] = buffers_of(local, rank).out + share.offset;
  }
  if (!local.streaming) return local.reduce_into_targets(local.size, share.bytes);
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

void reduce_scatter(LocalCall& local) {
  for (int rank = 0; rank < local.size; ++rank)
    local.sources[rank] = buffers_of(local, rank).in + local.rank * local.block;
  local.targets[0] = local.call->out;
  local.reduce_into_targets(1, local.block);
}

void all_gather(const LocalCall& local) {
  for (int distance = 0; distance < local.size; ++distance) {
    const int from = (local.rank + distance) % local.size;
    local.deliver(local.call->out + from * local.block, buffers_of(local, from).in, local.block);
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
  const Span half = share_of(local.block, 2, local.rank < other ? 0 : 1);
  const Buffers theirs = buffers_of(local, other);
  alignas(kCacheLine) std::array<std::byte, kTileBytes> tile;
  for (size_t done = 0; done < half.bytes; done += kTileBytes) {
    const size_t bytes = std::min(kTileBytes, half.bytes - done);
    const size_t here = other * local.block + half.offset + done;
    const size_t there = local.rank * local.block + half.offset + done;
    copy_plain(tile.data(), local.call->in + here, bytes);
    copy_plain(local.call->out + here, theirs.in + there, bytes);
    copy_plain(theirs.out + there, tile.data(), bytes);
  }
}

void all_to_all(const LocalCall& local) {
  for (int distance = 0; distance < local.size; ++distance) {
    const int from = (local.rank + distance) % local.size;
    const Buffers theirs = buffers_of(local, from);
    if (from != local.rank && (theirs.in == theirs.out || local.call->in == local.call->out)) {
      swap_blocks(local, from);
    } else {
      local.deliver(local.call->out + from * local.block, theirs.in + local.rank * local.block, local.block);
    }
  }
}

void work_in_buffers(LocalCall& local) {
  const Loan loan(local.membership);
  switch (local.call->collective) {
    case Collective::all_reduce: return all_reduce(local);
    case Collective::reduce_scatter: return reduce_scatter(local);
    case Collective::all_gather: return all_gather(local);
    case Collective::all_to_all: return all_to_all(local);
    default: return broadcast(local);
  }
}

}  // namespace

// The first post says that the buffers are ready, and the second that this rank has let go of the others'.
Outcome run_in_peer_buffers(LocalCall& local, size_t step) {
  if (step == 0) {
    const Heap* const heap = Heap::holding(local.call->in);
    new (local.lockstep.outbox(sizeof(BufferPlaces))) BufferPlaces{
        local.window.offset_of(local.rank, local.call->in), local.window.offset_of(local.rank, local.call->out),
        heap != nullptr ? heap->region().handle() : Region::Handle{}};
  }
  if (step == 1) work_in_buffers(local);
  return step < 2 ? local.post() : Outcome::complete;
}

}  // namespace unisono::impl
