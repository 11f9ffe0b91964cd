#include "paths/shared_memory/local_call.h"

namespace unisono::impl {
namespace {

size_t cache_share(const PathWiring& wiring) {
  const Domains& caches = wiring.topology.caches();
  const size_t sharers = caches.ranks_of(caches.of(wiring.membership.roster.rank)).size();
  return std::min(cache_habits().most_cached, last_level_cache_bytes() / sharers);
}

}  // namespace

LocalCall::LocalCall(Lockstep& steps, const PathWiring& wiring)
    : lockstep(steps),
      membership(wiring.membership),
      counters(wiring.counters),
      rank(steps.rank()),
      size(steps.size()),
      cache_per_rank(cache_share(wiring)),
      others(wiring.topology.nearest_first(wiring.membership.roster.rank)),
      reducer(steps),
      sources(size),
      targets(size),
      window(size),
      kernel(membership, wiring.settings.kernel_copy) {}

void LocalCall::begin(const Call& next) {
  call = &next;
  const CollectiveInfo& collective = info(next.collective);
  in.describe(next, next.in != nullptr ? collective.in : Extent::none, next.in_blocks, size);
  out.describe(next, next.out != nullptr ? collective.out : Extent::none, next.out_blocks, size);
  block = std::max(in.longest(), out.longest());
  received = 0;
  choose_copies(next, in.total() + out.total());
  if (next.whole == nullptr) counters.add(UNISONO_SHARED_MEMORY_BYTES, std::max(in.total(), out.total()));
  lockstep.begin(next);
  if (collective.lengths == Lengths::pairwise) lockstep.make_room_for_lengths();
}

}  // namespace unisono::impl
