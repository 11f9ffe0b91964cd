#include "paths/cuda/clusters.h"
#include <map>
#include "base/keyed_hash.h"
#include "paths/cuda/kernel_arguments.h"

namespace unisono::impl {
namespace {

// The counts of the varied collectives must fit an outbox.
constexpr int kMostJoinedRanks = 4096;

bool is_same(const GpuCard& a, const GpuCard& b) { return bytes_of(a) == bytes_of(b); }

}  // namespace

GpuCard::GpuCard(const CUuuid& device) : uuid(device) {
  const char* const host = secure_getenv("NCCL_HOSTID");
  nccl_host = keyed_hash({}, host != nullptr ? host : "");
}

bool can_share(const Roster& roster, const Settings& settings, int a, const GpuCard& of_a, int b, const GpuCard& of_b) {
  return settings.allows(TransportKind::cuda) && roster.host_of[a] == roster.host_of[b] && is_same(of_a, of_b);
}

bool collide_in_nccl(const Roster& roster, int a, const GpuCard& of_a, int b, const GpuCard& of_b) {
  return roster.members[a].machine == roster.members[b].machine && is_same(of_a, of_b);
}

Clusters::Clusters(const Roster& roster, const Settings& settings, std::span<const GpuCard> cards) {
  std::map<int, int> ranks_on_host;
  std::vector<int> sizes;
  for (int rank = 0; rank < roster.size(); ++rank) {
    const auto shares = [&](int other) { return can_share(roster, settings, rank, cards[rank], other, cards[other]); };
    const auto collides = [&](int other) { return collide_in_nccl(roster, rank, cards[rank], other, cards[other]); };
    index_of.push_back(int(std::ranges::find_if(leaders, shares) - leaders.begin()));
    if (index_of.back() == count()) {
      if (const auto twin = std::ranges::find_if(leaders, collides); twin != leaders.end()) {
        obstacle = fmt::format(
            "ranks {} and {} use one GPU, but cannot share it: they share no memory, or "
            "UNISONO_TRANSPORTS lacks cuda",
            *twin, rank);
      }
      leaders.push_back(rank);
      sizes.push_back(0);
    }
    largest = std::max(largest, ++sizes[index_of.back()]);
    if (++ranks_on_host[roster.host_of[rank]] > kMostGpuRanks) {
      obstacle = fmt::format("a host has more than {} ranks", kMostGpuRanks);
    }
  }
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (index_of[rank] == index_of[roster.rank]) mates.push_back(rank);
  }
  if (roster.size() > kMostJoinedRanks) obstacle = fmt::format("there are more than {} ranks", kMostJoinedRanks);
  if (count() > 1 && !settings.allows(TransportKind::nccl)) obstacle = "UNISONO_TRANSPORTS lacks nccl";
}

}  // namespace unisono::impl
