#include "schedule/group.h"

#include <map>

namespace unisono::impl {

Topology::Topology(std::span<const int> labels) {
  std::map<int, int> numbers;
  for (const int label : labels) {
    const auto [entry, is_new] = numbers.emplace(label, host_count());
    if (is_new) hosts_.emplace_back();
    hosts_[entry->second].push_back(size());
    host_of_.push_back(entry->second);
  }
}

}  // namespace unisono::impl
