#include "route/topology.h"

#include <bit>
#include <set>

namespace unisono::impl {
namespace {

// A round costs a launch. The rate lies between those of NVLink and of a fast network.
constexpr Machine kBetweenGpus{
    .latency = 10us, .link_rate = 100e9, .local_latency = 5us, .copy_rate = 1e12, .offers_boards = false};

// Divides each of `above`, or else the whole, by one part of the ranks' places.
Domains divide(const Domains* above, std::span<const Topology::Place> places, int Topology::Place::* part) {
  const auto parent_of = [&](size_t rank) { return above != nullptr ? above->of(int(rank)) : 0; };
  std::set<int> undivided;
  for (size_t rank = 0; rank < places.size(); ++rank) {
    if (places[rank].*part < 0) undivided.insert(parent_of(rank));
  }
  std::map<std::pair<int, int>, int> numbers;
  std::vector<int> labels(places.size());
  for (size_t rank = 0; rank < places.size(); ++rank) {
    const std::pair key{parent_of(rank), undivided.contains(parent_of(rank)) ? 0 : places[rank].*part};
    labels[rank] = numbers.try_emplace(key, int(numbers.size())).first->second;
  }
  return Domains(labels);
}

}  // namespace

Topology::Topology(std::span<const Place> places, Closeness closeness, const Machine& network)
    : size_(int(places.size())),
      closeness_(closeness),
      host_plans_(std::make_shared<Chooser>(divide(nullptr, places, &Place::host),
                                            network.is_far() ? network : Machine{.link_rate = network.link_rate})),
      is_one_host_(hosts().count() == 1),
      numa_nodes_(divide(&hosts(), places, &Place::numa_node)),
      caches_(divide(&numa_nodes_, places, &Place::cache)) {
  for (int host = 0; host < hosts().count(); ++host) {
    smallest_host_ = std::min(smallest_host_, hosts().ranks_of(host).size());
    largest_host_ = std::max(largest_host_, hosts().ranks_of(host).size());
  }
  hosts_are_subtrees_ = std::has_single_bit(largest_host_);
  for (int rank = 0; rank < size_; ++rank) hosts_are_subtrees_ &= hosts().of(rank) == rank / int(largest_host_);
}

std::vector<int> Topology::nearest_first(int rank) const {
  std::vector<int> order;
  const Domains* nearer = nullptr;
  for (const Domains* level : {&caches_, &numa_nodes_, &hosts()}) {
    const auto is_listed = [&](int other) {
      return nearer != nullptr ? nearer->of(other) == nearer->of(rank) : other == rank;
    };
    const std::vector<int>& ranks = level->ranks_of(level->of(rank));
    const std::vector<int>& neighbours = nearer != nullptr ? nearer->ranks_of(nearer->of(rank)) : ranks;
    const ptrdiff_t first = std::ssize(order);
    std::ranges::remove_copy_if(ranks, std::back_inserter(order), is_listed);
    const ptrdiff_t place = std::ranges::find(neighbours, rank) - neighbours.begin();
    if (const ptrdiff_t added = std::ssize(order) - first; added != 0) {
      // Where a rank has no neighbours, its number serves as well.
      const ptrdiff_t turn = neighbours.size() > 1 ? place : std::ranges::find(ranks, rank) - ranks.begin();
      std::rotate(order.begin() + first, order.begin() + first + turn % added, order.end());
    }
    nearer = level;
  }
  return order;
}

Topology Topology::with_gpus(std::span<const int> labels) const {
  Topology topology = *this;
  topology.gpus_.emplace(labels);
  // With more ranks, two levels would give a reduction more sources than a kernel takes.
  topology.gpu_plans_ = std::make_shared<Chooser>(
      size_ <= kMostGpuKernelSources ? *topology.gpus_ : Domains(std::vector<int>(size_)), kBetweenGpus);
  return topology;
}

}  // namespace unisono::impl
