#include "paths/shared_memory/lockstep.h"

namespace unisono::impl {

Lockstep::Lockstep(std::byte* memory, const Membership& membership)
    : membership_(membership),
      rank_(membership.roster.local_rank),
      size_(membership.roster.local_size()),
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
  marks_differed_ = post.is_for(stamp_ ^ kMark, signature_);
  if (!marks_differed_) throw Disagreement(membership_.roster.local_ranks[from], post.stamp, post.signature);
}

}  // namespace unisono::impl
