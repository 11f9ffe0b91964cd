#pragma once

#include <memory>

#include "base/settings.h"
#include "bootstrap/exchange.h"

namespace unisono::impl {

// A launcher or a store, as far as set-up needs it: it numbers the ranks, and shows rank 0's invitation to the others.
class Noticeboard {
 public:
  virtual ~Noticeboard() = default;

  // Every rank calls it. `notice` matters only on rank 0.
  virtual void post(const std::string& notice) = 0;
  // Empty if there is none yet.
  virtual std::string read() = 0;

  const char* name = "the launcher";
  int rank = 0;
  int size = 1;
  int local_size = 0;             // The ranks on this host, if it is known.
  bool outlives_ranks = false;    // Until rank 0 has posted, an earlier attempt's notice may be there.
  bool outlives_failure = false;  // That attempt may be one that failed.
};

std::unique_ptr<Exchange> bootstrap_through(const std::shared_ptr<Noticeboard>& board, const Settings& settings);

}  // namespace unisono::impl
