// UNISONO_TUNE: entries such as `all_reduce:bytes=0-64K:memory=host:ranks=8-:doubling`, with `;` between them.
#pragma once

#include <limits>
#include <optional>

#include "plans/catalog.h"

namespace unisono::impl {

class Tuning {
 public:
  explicit Tuning(std::string_view text);

  // What the first entry that fits asks for. Null if none fits, or if it asks for a hand-written path.
  [[nodiscard]] const PlannedAlgorithm* find(const Signature& signature, int ranks) const;
  [[nodiscard]] bool empty() const { return entries_.empty(); }

  // In one spelling, for ranks to compare.
  [[nodiscard]] std::string describe() const;

 private:
  struct Range {
    size_t least = 0;
    size_t most = std::numeric_limits<size_t>::max();

    [[nodiscard]] bool has(size_t value) const { return value >= least && value <= most; }
  };

  struct Entry {
    Collective collective = Collective::barrier;
    Range bytes;
    Range ranks;
    Placement memory = Placement::host;
    std::string_view name;
    const PlannedAlgorithm* algorithm = nullptr;
  };

  static Range parse_range(std::string_view text, bool has_units);
  static Entry parse_entry(std::string_view text);

  std::vector<Entry> entries_;
};

}  // namespace unisono::impl
