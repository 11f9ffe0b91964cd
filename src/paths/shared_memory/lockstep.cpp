#include "paths/shared_memory/lockstep.h"

namespace unisono::impl {

Lockstep::Lockstep(std::byte* memory, const Health& health)
    : memory_(memory), health_(health), rank_(health.own_seat()), size_(int(health.roster().neighbours.size())) {}

std::vector<int> Lockstep::missing() const {
  std::vector<int> ranks;
  for (int from = 0; from < size_; ++from) {
    if (!has_posted(from)) ranks.push_back(from);
  }
  return ranks;
}

void Lockstep::throw_mismatch() const {
  uint64_t earliest = call_number_;
  for (int from = 0; from < size_; ++from) earliest = std::min(earliest, post_of(from, step_).call_number);
  std::vector<std::optional<Signature>> calls(size_);
  for (int from = 0; from < size_; ++from) {
    if (post_of(from, step_).call_number == earliest) calls[from] = post_of(from, step_).signature;
  }
  throw mismatch_error(health_, earliest, calls);
}

}  // namespace unisono::impl
