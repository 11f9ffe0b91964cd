// Requests for the calls that the drop-in has a part in. Their steps run inside MPI's start, wait and test calls, so
// that no thread of ours ever calls MPI.
#pragma once

#include <functional>

#include "mpi/counterpart.h"

namespace unisono::dropin {

// What a call needs besides its arguments, until it is complete.
struct Chores {
  void run_before() const {
    for (const std::function<void()>& step : before) step();
  }
  // The last one first, since each undoes a preparation.
  void run_afterwards() const {
    for (size_t left = afterwards.size(); left != 0; --left) afterwards[left - 1]();
  }

  std::vector<std::function<void()>> before;  // Only a persistent call keeps these, for each start.
  std::vector<std::function<void()>> afterwards;
  std::vector<std::shared_ptr<void>> memory;
};

// A call of Unisono's, or else one of the MPI underneath.
struct Work {
  MPI_Comm comm;
  Chores chores;
  std::shared_ptr<Counterpart> counterpart;
  Request call;
  MPI_Request handed_down = MPI_REQUEST_NULL;
};

// Both return the request for the program. The first is for work that has begun.
MPI_Request track(Work work);
MPI_Request track_persistent(Work work);

// Lets the MPI underneath work on its own pending traffic.
void advance_mpi();

}  // namespace unisono::dropin
