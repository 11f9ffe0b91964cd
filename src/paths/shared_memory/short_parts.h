#pragma once

#include "paths/shared_memory/local_call.h"
#include "reduce/reduce.h"

namespace unisono::impl {

// Repeats an all_reduce_parts that SharedParts has run in one step, with an even division and elements that a kernel
// takes as they are. The posts are the same, so other ranks may go either way. Such a call's time is that of its
// instructions.
class ShortParts {
 public:
  explicit ShortParts(LocalCall& local) : local_(local), lockstep_(local.lockstep) {}

  void remember(const Call& call, int total) {
    if (std::max<size_t>(call.parts.held, local_.size) > kMostKernelSources) return;
    const KernelKey key = kernel_key(call.type, call.op);
    signature_ = call.signature;
    total_ = total;
    lanes_ = call.count * key.parts;
    over_ranks_ = find_kernel(key, {});
    // An average is a sum until its last step.
    over_parts_ = find_kernel(kernel_key(call.type, call.op == UNISONO_AVERAGE ? UNISONO_SUM : call.op), {});
    parts_.resize(call.parts.held);
    kept_ = aligned_room(room_, call.block_bytes());
  }
  void forget() { parts_.clear(); }
  [[nodiscard]] bool repeats(const Call& call) const {
    return call.parts.held == parts_.size() && !parts_.empty() && call.parts.source == Parts::in_input &&
           call.signature == signature_;
  }

  void post(const Call& call) {
    const size_t bytes = call.block_bytes();
    lockstep_.begin(call);
    for (const std::byte* next = call.in; const std::byte*& part : parts_) part = std::exchange(next, next + bytes);
    const std::array targets{lockstep_.outbox(bytes), kept_};
    reduce_with(over_parts_, {parts_, targets, lanes_, 1});
    lockstep_.post();
    lockstep_.note_lent(bytes);
    for (int from = 0; from < local_.size; ++from) local_.sources[from] = lockstep_.inbox(from, bytes);
    local_.sources[local_.rank] = kept_;
  }

  // Once all have posted. The prefetches are those of OneStep.
  void deliver(const Call& call) const {
    const size_t bytes = call.block_bytes();
    if (bytes > Lockstep::kNoteBytes) {
      for (const int from : local_.others) prefetch_to_read(local_.sources[from], bytes);
    }
    reduce_with(over_ranks_, {local_.sources, {&call.out, 1}, lanes_, total_});
    lockstep_.take_back_outbox();
  }

 private:
  LocalCall& local_;
  Lockstep& lockstep_;
  Signature signature_;
  int total_ = 0;
  size_t lanes_ = 0;
  Kernel over_parts_ = nullptr;
  Kernel over_ranks_ = nullptr;
  std::vector<const std::byte*> parts_;
  std::vector<std::byte> room_;
  std::byte* kept_ = nullptr;
};

}  // namespace unisono::impl
