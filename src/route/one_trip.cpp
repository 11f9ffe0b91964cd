// Which calls make one trip between hosts, and with how many agents.

#include "route/route.h"

namespace unisono::impl {
namespace {

// A parcel of this length takes about as long again as an empty one. Plans do better with much more, since they spread
// the work over all ranks, and send less of a reduction.
constexpr size_t kUsualParcel = 16 * kKiB;

size_t most_agents(const Topology& topology) {
  return std::max<size_t>(1, topology.smallest_host() / (topology.hosts().count() - 1));
}

int agents_for_slices(const Signature& signature, const Topology& topology) {
  // Making a slice is most of an agent's work.
  constexpr size_t kUsualSlice = 4 * kKiB;
  const auto type = unisono_type(signature.type);
  const size_t bytes = signature.count * (info(signature.collective).reduces ? partial_size(type) : kTypes[type].size);
  // In two_level_doubling all ranks reduce and send, however many hosts there are.
  const bool can_double =
      signature.collective == Collective::all_reduce && topology.smallest_host() == topology.largest_host();
  const size_t most = can_double ? kUsualParcel * std::min<size_t>(most_agents(topology), 2)
                                 : std::min(2 * kUsualParcel * most_agents(topology), kLongestParcel / 2);
  if (bytes > most) return 0;
  return int(std::clamp<size_t>(bytes / kUsualSlice, 1, most_agents(topology)));
}

int agents_for_inputs(const Signature& signature, const Topology& topology) {
  constexpr size_t kMostReducedByEach = 32 * kKiB;
  const CollectiveInfo& collective = info(signature.collective);
  const size_t ranks = topology.size();
  const size_t bytes = signature.count * kTypes[signature.type].size;
  const size_t block = collective.lengths == Lengths::shared ? divide_up(bytes, ranks) : bytes;
  const bool deals = collective.in == Extent::block_per_rank;
  const size_t senders = has_one_sender(collective) ? 1 : topology.largest_host();
  const size_t parcel = senders * block * (deals ? topology.largest_host() : 1);
  // Where lengths vary, one block may hold all.
  const size_t at_worst = collective.lengths == Lengths::shared ? bytes * (deals ? senders : 1) : parcel;
  const size_t agents = has_one_sender(collective) ? 1 : most_agents(topology);
  const bool suits = parcel <= 2 * kUsualParcel * agents && at_worst <= kLongestParcel &&
                     (!deals || block * ranks <= kLongestParcel) &&
                     (!collective.reduces || block * ranks <= kMostReducedByEach);
  return suits ? int(std::clamp<size_t>(parcel / kUsualParcel, 1, agents)) : 0;
}

}  // namespace

bool travels_in_slices(const Signature& signature, const Topology& topology) {
  const bool reduces_whole =
      signature.collective == Collective::all_reduce || signature.collective == Collective::reduce;
  return signature.collective == Collective::broadcast ||
         (reduces_whole && signature.op < kScaledSumCode && topology.hosts_are_subtrees());
}

size_t most_pairwise_bytes_for_host(Collective collective, const Topology& topology) {
  const size_t senders = has_one_sender(info(collective)) ? 1 : topology.largest_host();
  const size_t agents = senders == 1 ? 1 : most_agents(topology);
  // One agent may have to carry all of it, and the lengths too.
  const size_t parcel = std::min(2 * kUsualParcel * std::max<size_t>(2, agents), kLongestParcel * 5 / 8);
  return std::min(parcel / senders, kLongestParcel / topology.hosts().count());
}

int agents_for_pairwise(Collective collective, size_t bytes_between_hosts, const Topology& topology) {
  if (has_one_sender(info(collective))) return 1;
  const size_t hosts = topology.hosts().count();
  const size_t parcels = (hosts - 1) * (info(collective).root == Root::none ? hosts : 1);
  return int(std::clamp<size_t>(bytes_between_hosts / parcels / kUsualParcel, 1, most_agents(topology)));
}

int agents_between_hosts(const Signature& signature, const Topology& topology) {
  // A parcel must also hold a length for each pair of ranks.
  constexpr size_t kMostPairwiseRanksOfHost = 128;
  const size_t other_hosts = topology.hosts().count() - 1;
  if (other_hosts == 0 || topology.smallest_host() < 2 || other_hosts > kMostTradesOfAgent * topology.smallest_host() ||
      is_unconfirmed(signature.collective) || signature.op == kScaledSumCode || signature.count > kLongestParcel)
    return 0;
  if (info(signature.collective).lengths == Lengths::pairwise)
    return int{topology.largest_host() <= kMostPairwiseRanksOfHost};
  return travels_in_slices(signature, topology) ? agents_for_slices(signature, topology)
                                                : agents_for_inputs(signature, topology);
}

}  // namespace unisono::impl
