// How the ranks of a GPU tell their leader of a collective's buffers.
#pragma once

#include "engine/geometry.h"
#include "paths/gpu/peer_memory.h"

namespace unisono::impl {

// The arrays of a call with varied lengths follow it in the outbox.
struct PartyPost {
  static constexpr size_t kRoom = 4 * kCacheLine;

  [[nodiscard]] const size_t* array(size_t which, int ranks) const;

  std::array<BufferHandle, 2> buffers;  // Input, output.
  size_t count;
  Factor factor;
  std::array<bool, 4> has_array;  // The input's counts and offsets, then the output's.
  bool in_place;
};

// Fills in all but the buffers.
void describe_party(PartyPost& post, const Call& call, int ranks);

template <class Post>
Post& post_party(Lockstep& lockstep, const Call& call, int ranks) {
  static_assert(sizeof(Post) <= PartyPost::kRoom);
  Post& post = *new (lockstep.outbox(Lockstep::kAreaBytes)) Post{};
  describe_party(post, call, ranks);
  return post;
}

template <class Post>
const Post& posted_party(const Lockstep& lockstep, int local_rank) {
  return *reinterpret_cast<const Post*>(lockstep.inbox(local_rank, Lockstep::kAreaBytes));
}

// Side 0 is the input. A broadcast's one buffer is only read on the root, and only written elsewhere.
inline bool uses_buffer(const Call& call, int rank, size_t side) {
  return call.residence.extents.at(side) != 0 &&
         (call.collective != Collective::broadcast || (rank == call.root) == (side == 0));
}

// A rank's call, as its leader sees it.
struct Party {
  // Returns false while a buffer cannot be mapped yet.
  bool receive(const Call& own, const PartyPost& post, PeerMemory& peers, int rank);
  // After that.
  void prepare_for_plan(const PartyPost& post, int ranks, int blocks);

  // Where the chunk of `slice` that begins at element `first` lies. A bounce buffer holds `piece` elements of each
  // block.
  [[nodiscard]] CUdeviceptr address(const Slice& slice, size_t first, size_t piece) const;

  Call call{Arguments{}};         // With the leader's addresses.
  std::array<bool, 2> bounced{};  // Input, output.
  Factor factor{};
  std::vector<size_t> arrays;
  Geometry geometry;
};

}  // namespace unisono::impl
