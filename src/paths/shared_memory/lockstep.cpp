#include "paths/shared_memory/lockstep.h"

namespace unisono::impl {

Lockstep::Lockstep(std::byte* memory, const PathWiring& wiring)
    : membership_(wiring.membership),
      remainder_(wiring.remainder),
      rank_(membership_.roster.local_rank),
      size_(membership_.roster.local_size()),
      packed_(reinterpret_cast<PackedPost*>(memory)),
      parts_(memory + packed_bytes(size_)) {}

std::vector<int> Lockstep::missing() const {
  std::vector<int> ranks;
  for (int from = 0; from < size_; ++from) {
    if (!has_posted(from)) ranks.push_back(membership_.roster.local_ranks[from]);
  }
  return ranks;
}

void Lockstep::examine(int from) {
  const Post& post = post_of(from, step_);
  if (post.signature != signature_ || without_mark(post.stamp) != without_mark(stamp_))
    throw Disagreement(membership_.roster.local_ranks[from], post.stamp, post.signature);
  if (Mark(post.stamp >> kMarkShift) == Mark::on_gpu) {
    membership_.doorbells.ring_all();
    throw PeerIsOnGpu();
  }
  marks_differed_ = true;
}

}  // namespace unisono::impl
