#include "paths/shared_memory/reducer.h"

#include "cpu/copies.h"

namespace unisono::impl {

void Reducer::copy_factors() {
  factors_.resize(lockstep_.size());
  for (int rank = 0; rank < lockstep_.size(); ++rank) factors_[rank] = lockstep_.aside(rank).factor;
}

// Both kinds need scratch, so they go a tile at a time.
void Reducer::reduce_by_users_operator(const Call& call, Sources sources, Targets targets, size_t bytes) {
  constexpr size_t kScratchBytes = 64 * kKiB;
  combiner_.prepare(call);
  const bool scales = !call.has_function();
  const size_t item = combiner_.item_bytes(false);
  const size_t tiles = scales ? sources.size() : std::bit_width(sources.size());
  const size_t tile_items = std::clamp<size_t>(kScratchBytes / tiles / combiner_.item_bytes(true), 1, bytes / item + 1);
  const size_t stride = tile_items * combiner_.item_bytes(true);
  std::byte* const scratch = scales ? aligned_room(scaled_, sources.size() * stride) : nullptr;
  operands_.resize(sources.size());
  for (size_t done = 0; done < bytes; done += tile_items * item) {
    const size_t items = std::min(tile_items, (bytes - done) / item);
    for (size_t rank = 0; rank < sources.size(); ++rank) {
      operands_[rank] = {scales ? scratch + rank * stride : const_cast<std::byte*>(sources[rank]) + done, scales};
      if (scales) combiner_.scale(sources[rank] + done, operands_[rank].data, items, factors_[rank]);
    }
    combiner_.reduce(operands_, {targets.front() + done, false}, items, int(sources.size()));
    for (std::byte* const target : targets.subspan(1)) copy_plain(target + done, targets.front() + done, items * item);
  }
}

}  // namespace unisono::impl
