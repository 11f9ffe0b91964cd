#pragma once

#include <vector>

#include "mpi/underneath.h"

namespace unisono::dropin {

// Finds out, right after MPI_Init, whether every rank has the drop-in. No collective can ask that, since a rank without
// it would not take part. So empty messages go up and down a tree, and whoever waits too long for one says no.
class RollCall {
 public:
  RollCall();
  RollCall(const RollCall&) = delete;
  RollCall& operator=(const RollCall&) = delete;
  ~RollCall();

  bool all_answer();

 private:
  bool run_round(MPI_Request* receives);
  void tell(int rank) const;

  int rank_ = 0;
  int tag_ = 0;
  std::vector<int> neighbours_;  // The children, and then the parent.
  // They stay posted if nobody answers, so that a late message does not reach the program.
  std::vector<MPI_Request> receives_;
};

// The highest that MPI allows.
int highest_tag();

}  // namespace unisono::dropin
