#include "paths/shared_memory/one_step.h"

#include "cpu/copies.h"
#include "reduce/reduce.h"

namespace unisono::impl {

void OneStep::start(const Call& call, Route& /*taken*/) {
  const int ranks = lockstep_.size();
  const size_t bytes = input_bytes(call, ranks);
  lockstep_.begin(call);
  if (bytes != 0) copy_plain(lockstep_.outbox(bytes), call.in, bytes);
  lockstep_.post();

  call_ = &call;
  block_ = call.block_bytes();
  posted_bytes_ = bytes;
  if (bytes == 0) return;
  const size_t offset = scatters(call) ? lockstep_.rank() * block_ : 0;
  for (int from = 0; from < ranks; ++from) sources_[from] = lockstep_.inbox(from, bytes) + offset;
  sources_[lockstep_.rank()] = call.in + offset;
  if (call.whole == nullptr) {
    counters_.add(UNISONO_SHARED_MEMORY_BYTES, call.collective == Collective::all_gather ? bytes * ranks : bytes);
  }
}

void OneStep::deliver() const {
  const Call& call = *call_;
  if (info(call.collective).reduces) {
    return reduce({.type = call.type,
                   .op = call.op,
                   .sources = sources_,
                   .targets = {&call.out, 1},
                   .count = call.count,
                   .divisor = lockstep_.size()});
  }
  for (std::byte* out = call.out; const std::byte* source : sources_) {
    if (out != source) copy_plain(out, source, block_);
    out += block_;
  }
}

Progress OneStep::advance() {
  if (!lockstep_.all_posted()) return Progress::stuck;
  if (posted_bytes_ <= Lockstep::kNoteBytes) {
    if (posted_bytes_ != 0) deliver();
    return Progress::done;
  }
  for (const std::byte* source : sources_) prefetch_to_read(source, block_);
  deliver();
  // The next outbox has been read. Taking its lines back overlaps with whatever the rank does until it fills them.
  prefetch_to_write(lockstep_.outbox(posted_bytes_), posted_bytes_);
  return Progress::done;
}

}  // namespace unisono::impl
