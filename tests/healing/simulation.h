// A job whose ranks run the library's Recovery, in made-up time, on a made-up network, under random faults.
#pragma once

#include <string>

#include "base/settings.h"

namespace unisono::testing {

// Planted between the ranks, to show that the simulation would find it.
enum class Flaw { none, attempts_are_forgotten, closures_are_trusted, last_call_is_the_leaders };

struct Schedule {
  uint64_t seed = 0;
  impl::Quorum quorum = impl::Quorum::strict;
  bool only_kills = false;  // And joins.
  Flaw flaw = Flaw::none;
};

struct Verdict {
  std::string violation;
  bool goes_on = false;        // Some group finishes calls at the end.
  bool has_survivors = false;  // Not all that were members have been killed.
  int faults_in_recovery = 0;
  int split_set_ups = 0;  // Which succeeded on some ranks only.
  int admissions = 0;
};

Verdict simulate(const Schedule& schedule);

}  // namespace unisono::testing
