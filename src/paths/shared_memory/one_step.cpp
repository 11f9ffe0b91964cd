#include "paths/shared_memory/one_step.h"

namespace unisono::impl {

[[gnu::always_inline]] inline void OneStep::post_plain(const Call& call) {
  const int ranks = local_.size;
  const bool scatters = info(call.collective).in == Extent::block_per_rank;
  const size_t block = call.block_bytes();
  const size_t bytes = scatters ? block * ranks : block;
  if (bytes != 0) copy_plain(lockstep_.outbox(bytes), call.in, bytes);
  lockstep_.post();

  block_ = block;
  posted_bytes_ = bytes;
  source_count_ = bytes != 0 ? ranks : 0;
  if (bytes == 0) return;
  const size_t offset = scatters ? local_.rank * block : 0;
  const std::span sources(local_.sources);
  for (int from = 0; from < ranks; ++from) sources[from] = lockstep_.inbox(from, bytes) + offset;
  sources[local_.rank] = call.in + offset;
  if (call.whole == nullptr)
    local_.counters.add(UNISONO_SHARED_MEMORY_BYTES, call.collective == Collective::all_gather ? bytes * ranks : bytes);
}

// For all_gatherv.
void OneStep::post_own_block_of_many(const Call& call) {
  posted_bytes_ = block_ = call.block_bytes();
  copy_plain(lockstep_.outbox(posted_bytes_), call.in, posted_bytes_);
  lockstep_.post();
  local_.begin(call);
  for (int from = 0; from < local_.size; ++from) local_.sources[from] = lockstep_.inbox(from, local_.out[from].bytes);
  local_.sources[local_.rank] = call.in;
  source_count_ = local_.size;
}

// For reduce_scatterv. The ranks share their counts but not their offsets, so the blocks are posted without gaps.
void OneStep::post_blocks_packed(const Call& call) {
  local_.begin(call);
  posted_bytes_ = local_.in.total();
  std::byte* const outbox = lockstep_.outbox(posted_bytes_);
  size_t own_offset = 0;
  for (size_t rank = 0, packed = 0; rank < size_t(local_.size); ++rank) {
    const Span block = local_.in[int(rank)];
    if (int(rank) == local_.rank) own_offset = packed;
    if (call.in_blocks.offsets != nullptr) copy_plain(outbox + packed, call.in + block.offset, block.bytes);
    packed += block.bytes;
  }
  if (call.in_blocks.offsets == nullptr) copy_plain(outbox, call.in, posted_bytes_);
  lockstep_.post();
  block_ = call.block_bytes();
  for (int from = 0; from < local_.size; ++from)
    local_.sources[from] = lockstep_.inbox(from, posted_bytes_) + own_offset;
  source_count_ = block_ != 0 ? local_.size : 0;
}

[[gnu::noinline]] void OneStep::post_input(const Call& call) {
  local_.reducer.post_factor(call);
  if (call.collective == Collective::all_gatherv) return post_own_block_of_many(call);
  if (call.collective == Collective::reduce_scatterv) return post_blocks_packed(call);
  post_plain(call);
  if (call.collective == Collective::scan) source_count_ = std::min<size_t>(source_count_, local_.rank + 1);
  if (call.collective == Collective::exscan) source_count_ = std::min<size_t>(source_count_, local_.rank);
  if (call.collective != Collective::reduce) return;
  leaves_ = lockstep_.is_familiar(call) && call.root != local_.rank;
  if (call.root != local_.rank) source_count_ = 0;
}

void OneStep::start(const Call& call, Route& /*taken*/) {
  lockstep_.begin(call);
  leaves_ = false;
  is_basic(call.collective) && call.custom == nullptr ? post_plain(call) : post_input(call);
  lockstep_.note_lent(posted_bytes_);
  call_ = &call;
}

void OneStep::deliver() const {
  const Call& call = *call_;
  const auto sources = std::span(local_.sources).first(source_count_);
  if (info(call.collective).reduces) {
    local_.reducer.learn_factors(call);
    return local_.reducer.reduce(call, sources, {&call.out, 1}, block_);
  }
  if (call.collective == Collective::all_gatherv) {
    for (int from = 0; from < local_.size; ++from)
      local_.deliver(call.out + local_.out[from].offset, sources[from], local_.out[from].bytes);
    return;
  }
  const size_t block = block_;
  for (std::byte* out = call.out; const std::byte* source : sources) {
    if (out != source) copy_plain(out, source, block);
    out += block;
  }
}

[[gnu::noinline]] void OneStep::deliver_from_outboxes() const {
  for (const std::byte* source : std::span(local_.sources).first(source_count_))
    prefetch_to_read(source, std::min(block_, kOneStepInputLimit));
  if (source_count_ != 0) deliver();
}

// A few lines then travel beside the other's post, and not behind it. More lines, or more readers, hold up the writer.
void OneStep::watch_outbox_of_other() const {
  constexpr size_t kMostWatchedBytes = 256;
  if (local_.size == 2 && source_count_ == 2 && block_ <= kMostWatchedBytes)
    prefetch_to_read(local_.sources[1 - local_.rank], block_);
}

Progress OneStep::advance() {
  if (leaves_) [[unlikely]] {
    lockstep_.leave();
    return Progress::done;
  }
  const bool is_in_outboxes = posted_bytes_ > Lockstep::kNoteBytes;
  if (is_in_outboxes) watch_outbox_of_other();
  if (!lockstep_.all_posted()) return Progress::stuck;
  if (is_in_outboxes) {
    deliver_from_outboxes();
  } else if (source_count_ != 0) {
    deliver();
  }
  lockstep_.take_back_outbox();
  return Progress::done;
}

}  // namespace unisono::impl
