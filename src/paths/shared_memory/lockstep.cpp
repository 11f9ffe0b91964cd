#include "paths/shared_memory/lockstep.h"

namespace unisono::impl {

Lockstep::Lockstep(std::byte* memory, const Health& health)
    : memory_(memory), health_(health), rank_(health.own_seat()), size_(int(health.roster().neighbours.size())) {}

std::vector<int> Lockstep::missing() const {
  std::vector<int> ranks;
  for (int from = 0; from < size_; ++from) {
    if (!has_posted(from)) ranks.push_back(health_.roster().neighbours[from]);
  }
  return ranks;
}

void Lockstep::examine(int from) {
  const Post& post = post_of(from, step_);
  marks_differed_ = post.is_for(call_number_ ^ kMark, signature_);
  if (!marks_differed_)
    throw Disagreement(health_.roster().neighbours[from], post.call_number & ~kMark, post.signature);
}

}  // namespace unisono::impl
