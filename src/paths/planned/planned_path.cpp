#include "paths/planned/planned_path.h"

namespace unisono::impl {
namespace {

constexpr size_t kMostPlans = 256;

}  // namespace

PlannedPath::PlannedPath(const PathWiring& wiring, Boards* boards)
    : counters_(wiring.counters),
      rank_(wiring.membership.roster.rank),
      hosts_(wiring.topology.hosts()),
      executor_(wiring, wiring.topology.host_plans().has_boards() ? boards : nullptr) {}

void PlannedPath::start(const Call& call, Route& taken) {
  if (call.whole == nullptr) counters_.add(UNISONO_PLANNED_BYTES, payload_bytes(call, hosts_.size()));
  const bool scaled = call.signature.op == kScaledSumCode;
  const std::tuple key{taken.plan, call.root, call.in_place, scaled};
  auto found = plans_.find(key);
  if (found == plans_.end()) {
    if (plans_.size() == kMostPlans) plans_.clear();
    Plan plan = make_plan(*taken.plan, {hosts_, rank_, call.root, call.in_place}, scaled);
    std::vector<int> depths = slot_depths(plan);
    found = plans_.emplace(key, Prepared{std::move(plan), std::move(depths)}).first;
  }
  executor_.start(call, found->second.plan, found->second.depths);
}

}  // namespace unisono::impl
