#pragma once

#include "paths/shared_memory/local_call.h"
#include "reduce/part_reducer.h"

namespace unisono::impl {

// A reduction over parts on one host. Each rank folds its parts straight into shared memory, so no sum is copied there.
// If any rank is in doubt, all come to be in the first step, and end with no output written.
class SharedParts {
 public:
  SharedParts(LocalCall& local, PartReducer& reducer) : local_(local), lockstep_(local.lockstep), reducer_(reducer) {}

  // The reducer is prepared for the call.
  void start(const Call& call);
  Progress advance();
  [[nodiscard]] bool is_all_reduce_in_one_step() const { return algorithm_ == &SharedParts::in_one_step && !scatters_; }

 private:
  // Items of a block.
  struct Piece {
    size_t first;
    size_t items;
  };

  // Each takes step number `step_`, and returns whether it has posted.
  bool in_one_step();
  bool through_slots();
  bool in_rounds();
  bool alone();

  [[nodiscard]] Piece piece(size_t index) const;
  [[nodiscard]] size_t piece_for(size_t room) const;
  void join(Piece piece, size_t own_block, size_t target_count);
  bool post() {
    lockstep_.post();
    return true;
  }

  LocalCall& local_;
  Lockstep& lockstep_;
  PartReducer& reducer_;
  const Call* call_ = nullptr;
  bool (SharedParts::*algorithm_)() = nullptr;
  bool scatters_ = false;
  size_t piece_items_ = 0;
  size_t step_ = 0;
  std::vector<std::byte> kept_;
};

}  // namespace unisono::impl
