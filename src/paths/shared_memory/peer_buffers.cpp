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

Buffers buffers_of(const Job& job, int rank) {
  const auto& places = *reinterpret_cast<const BufferPlaces*>(job.lockstep.inbox(rank, sizeof(BufferPlaces)));
  return {std::bit_cast<std::byte*>(job.bases[rank] + places.in),
          std::bit_cast<std::byte*>(job.bases[rank] + places.out)};
}

Span share_of(size_t bytes, int shares, int index) {
  return part_of(bytes, round_up(divide_up(bytes, shares), kCacheLine), index);
}

// Each rank reduces its share of all inputs into all outputs. Nobody else touches that share, so in place is safe.
void all_reduce(Job& job) {
  const Span share = share_of(job.block, job.size, job.rank);
  for (int rank = 0; rank < job.size; ++rank) {
    job.sources[rank] = buffers_of(job, rank).in + share.offset;
    job.targets[rank] = buffers_of(job, rank).out + share.offset;
  }
  if (!job.streaming) return job.reduce_into_targets(job.size, share.bytes);
  alignas(kCacheLine) std::array<std::byte, kTileBytes> tile;
  job.targets[0] = tile.data();
  for (size_t done = 0; done < share.bytes; done += kTileBytes) {
    const size_t bytes = std::min(kTileBytes, share.bytes - done);
    job.reduce_into_targets(1, bytes);
    for (int rank = 0; rank < job.size; ++rank) {
      job.deliver(buffers_of(job, rank).out + share.offset + done, tile.data(), bytes);
      job.sources[rank] += bytes;
    }
  }
}

void reduce_scatter(Job& job) {
  for (int rank = 0; rank < job.size; ++rank) job.sources[rank] = buffers_of(job, rank).in + job.rank * job.block;
  job.targets[0] = job.call->out;
  job.reduce_into_targets(1, job.block);
}

void all_gather(const Job& job) {
  for (int distance = 0; distance < job.size; ++distance) {
    const int from = (job.rank + distance) % job.size;
    job.deliver(job.call->out + from * job.block, buffers_of(job, from).in, job.block);
  }
}

// The root would be idle, so it pushes the last share to everyone.
void broadcast(const Job& job) {
  const int root = job.call->root;
  const Span pushed = share_of(job.block, job.size, job.size - 1);
  const std::byte* const data = buffers_of(job, root).in;
  if (job.rank != root) return job.deliver(job.call->out, data, pushed.offset);
  for (int rank = 0; rank < job.size; ++rank)
    job.deliver(buffers_of(job, rank).out + pushed.offset, data + pushed.offset, pushed.bytes);
}

// Two ranks of which either works in place must swap their blocks. Each takes one half of that swap.
void swap_blocks(const Job& job, int other) {
  const Span half = share_of(job.block, 2, job.rank < other ? 0 : 1);
  const Buffers theirs = buffers_of(job, other);
  alignas(kCacheLine) std::array<std::byte, kTileBytes> tile;
  for (size_t done = 0; done < half.bytes; done += kTileBytes) {
    const size_t bytes = std::min(kTileBytes, half.bytes - done);
    const size_t here = other * job.block + half.offset + done;
    const size_t there = job.rank * job.block + half.offset + done;
    copy_plain(tile.data(), job.call->in + here, bytes);
    copy_plain(job.call->out + here, theirs.in + there, bytes);
    copy_plain(theirs.out + there, tile.data(), bytes);
  }
}

void all_to_all(const Job& job) {
  for (int distance = 0; distance < job.size; ++distance) {
    const int from = (job.rank + distance) % job.size;
    const Buffers theirs = buffers_of(job, from);
    if (from != job.rank && (theirs.in == theirs.out || job.call->in == job.call->out)) {
      swap_blocks(job, from);
    } else {
      job.deliver(job.call->out + from * job.block, theirs.in + job.rank * job.block, job.block);
    }
  }
}

void work_in_buffers(Job& job) {
  const Loan loan(job.health);
  switch (job.call->collective) {
    case Collective::all_reduce: return all_reduce(job);
    case Collective::reduce_scatter: return reduce_scatter(job);
    case Collective::all_gather: return all_gather(job);
    case Collective::all_to_all: return all_to_all(job);
    default: return broadcast(job);
  }
}

}  // namespace

// The first post says that the buffers are ready, and the second that this rank has let go of the others'.
Outcome run_in_peer_buffers(Job& job, size_t step) {
  if (step == 0) {
    const SharedHeap* const heap = job.bases[job.rank] != 0 ? SharedHeap::holding(job.call->in) : nullptr;
    new (job.lockstep.outbox(sizeof(BufferPlaces)))
        BufferPlaces{uintptr_t(job.call->in) - job.bases[job.rank], uintptr_t(job.call->out) - job.bases[job.rank],
                     heap != nullptr ? heap->label() : SharedHeap::Label{}};
  }
  if (step == 1) work_in_buffers(job);
  return step < 2 ? job.post() : Outcome::complete;
}

}  // namespace unisono::impl
