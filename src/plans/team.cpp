#include "plans/team.h"

#include <map>

namespace unisono::impl {

Domains::Domains(std::span<const int> labels) {
  std::map<int, int> numbers;
  for (const int label : labels) {
    const auto [entry, is_new] = numbers.emplace(label, count());
    if (is_new) ranks_.emplace_back();
    ranks_[entry->second].push_back(size());
    domain_of_.push_back(entry->second);
  }
}

}  // namespace unisono::impl
