#include "paths/planned/planned_path.h"

namespace unisono::impl {
namespace {

constexpr size_t kMostPlans = 256;

}  // namespace

PlannedPath::PlannedPath(Channels& channels, const Health& health, const Tuning& tuning, Counters& counters)
    : counters_(counters),
      rank_(health.roster().rank),
      topology_(health.roster().host_of),
      tuning_(tuning),
      executor_(channels, health) {}

void PlannedPath::start(const Call& call) {
  const int size = topology_.size();
  if (call.whole == nullptr) counters_.add(UNISONO_PLANNED_BYTES, payload_bytes(call, size));
  const PlannedAlgorithm* algorithm = tuning_.find(call.signature, size);
  if (algorithm == nullptr) algorithm = &chooser_.choose(call.collective, message_bytes(call.signature, size));
  const bool in_place = call.in == call.out;
  const bool scaled = call.signature.op == kScaledSumCode;
  const std::tuple key{algorithm, call.root, in_place, scaled};
  auto found = plans_.find(key);
  if (found == plans_.end()) {
    if (plans_.size() == kMostPlans) plans_.clear();
    Plan plan = make_plan(*algorithm, {topology_, rank_, call.root, in_place}, scaled);
    std::vector<int> depths = slot_depths(plan);
    found = plans_.emplace(key, Prepared{std::move(plan), std::move(depths)}).first;
  }
  executor_.start(call, found->second.plan, found->second.depths);
}

}  // namespace unisono::impl
