#include "paths/gpu/layout.h"
#include <map>
#include "base/keyed_hash.h"
#include "paths/gpu/flag_page.h"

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
  return roster.member(a).machine == roster.member(b).machine && is_same(of_a, of_b);
}

GpuLayout::GpuLayout(const Roster& roster, const Settings& settings, std::span<const GpuCard> cards) {
  std::map<int, int> ranks_on_host;
  std::vector<int> sizes;
  std::map<std::string, std::vector<int>> leaders_by_card;
  for (int rank = 0; rank < roster.size(); ++rank) {
    std::vector<int>& twins = leaders_by_card[pack(roster.member(rank).machine, cards[rank])];
    const auto shares = [&](int other) { return can_share(roster, settings, rank, cards[rank], other, cards[other]); };
    const auto leader = std::ranges::find_if(twins, shares);
    gpu_of.push_back(leader != twins.end() ? gpu_of[*leader] : count());
    if (leader == twins.end()) {
      if (!twins.empty()) {
        obstacle = fmt::format(
            "ranks {} and {} use one GPU, but cannot share it: they share no memory, or "
            "UNISONO_TRANSPORTS lacks cuda",
            twins.front(), rank);
      }
      twins.push_back(rank);
      leaders.push_back(rank);
      sizes.push_back(0);
    }
    largest = std::max(largest, ++sizes[gpu_of.back()]);
    if (++ranks_on_host[roster.host_of[rank]] > kMostGpuLocalRanks) {
      obstacle = fmt::format("a host has more than {} ranks", kMostGpuLocalRanks);
    }
  }
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (gpu_of[rank] == gpu_of[roster.rank]) mates.push_back(rank);
  }
  if (roster.size() > kMostJoinedRanks) obstacle = fmt::format("there are more than {} ranks", kMostJoinedRanks);
  if (count() > 1 && !settings.allows(TransportKind::nccl)) obstacle = "UNISONO_TRANSPORTS lacks nccl";
}

}  // namespace unisono::impl
