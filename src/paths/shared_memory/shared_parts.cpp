#include "paths/shared_memory/shared_parts.h"

namespace unisono::impl {

SharedParts::Piece SharedParts::piece(size_t index) const {
  const size_t first = std::min(index * piece_items_, reducer_.block_items());
  return {first, std::min(piece_items_, reducer_.block_items() - first)};
}

// The most items whose parcel fits, in whole cache lines if that leaves any.
size_t SharedParts::piece_for(size_t room) const {
  const size_t bytes = room / reducer_.division().most_subtrees();
  return std::max<size_t>(1, (bytes >= kCacheLine ? round_down(bytes, kCacheLine) : bytes) / reducer_.partial_bytes());
}

void SharedParts::start(const Call& call) {
  constexpr size_t kBytesPerStep = Lockstep::kAreaBytes / 4;
  call_ = &call;
  scatters_ = call.collective == Collective::reduce_scatter_parts;
  step_ = 0;
  lockstep_.begin(call);
  if (!reducer_.fits()) lockstep_.set_mark(Lockstep::Mark::other_parts);

  const size_t ranks = local_.size;
  const size_t block = reducer_.block_items() * reducer_.partial_bytes();
  const size_t posted = reducer_.division().most_subtrees() * block * (scatters_ ? ranks : 1);
  const size_t read = reducer_.division().subtrees().size() * block;
  if (ranks == 1) {
    algorithm_ = &SharedParts::alone;
    piece_items_ = piece_for(kBytesPerStep);
  } else if (posted <= kBytesInPost || (posted < kOneStepInputLimit && read <= routing::kMostReducedInOneStep)) {
    algorithm_ = &SharedParts::in_one_step;
  } else if (scatters_ || (ranks == 2 && block <= routing::kMostReducedTwice)) {
    algorithm_ = &SharedParts::through_slots;
    piece_items_ = piece_for(lockstep_.slot_bytes());
  } else {
    algorithm_ = &SharedParts::in_rounds;
    const size_t room = std::min(std::max(8 * kKiB, kBytesPerStep / ranks), Lockstep::kAreaBytes / ranks);
    piece_items_ = std::min(piece_for(room), round_up(divide_up(reducer_.block_items(), ranks), kCacheLine));
  }
}

// From `sources` into the output, and into the further `targets` up to `target_count`.
void SharedParts::join(Piece piece, size_t own_block, size_t target_count) {
  local_.targets.front() = call_->out + piece.first * reducer_.output_bytes();
  reducer_.join(local_.sources, own_block + piece.first, piece.items, std::span(local_.targets).first(target_count));
}

bool SharedParts::alone() {
  local_.sources[0] = nullptr;
  for (size_t index = 0; reducer_.fits() && piece(index).items != 0; ++index) {
    join(piece(index), 0, 1);
  }
  return false;
}

// Every rank posts a parcel of each block. It keeps a copy of its own, since a reader may take the lines away.
bool SharedParts::in_one_step() {
  const size_t items = reducer_.block_items();
  const size_t blocks = scatters_ ? local_.size : 1;
  const size_t own_block = scatters_ ? local_.rank : 0;
  const size_t own_bytes = reducer_.parcel_bytes(local_.rank, items);
  std::byte* const kept = aligned_room(kept_, own_bytes);
  if (step_ == 0) {
    std::byte* const outbox = lockstep_.outbox(blocks * own_bytes);
    for (size_t block = 0; block < blocks && items != 0 && reducer_.fits(); ++block)
      reducer_.pack(block * items, items, outbox + block * own_bytes, block == own_block ? kept : nullptr);
    return post();
  }
  if (items == 0) return false;
  for (const int from : local_.others) {
    const size_t bytes = reducer_.parcel_bytes(from, items);
    local_.sources[from] = lockstep_.inbox(from, blocks * bytes) + own_block * bytes;
    if (blocks * bytes > Lockstep::kNoteBytes) prefetch_to_read(local_.sources[from], bytes);
  }
  local_.sources[local_.rank] = kept;
  join({0, items}, 0, 1);
  lockstep_.note_lent(blocks * own_bytes);
  lockstep_.take_back_outbox();
  return false;
}

// As copying::reduce_blocks: each rank is dealt its own block, or in an all-reduce of two the whole.
bool SharedParts::through_slots() {
  const size_t block_stride = scatters_ ? reducer_.block_items() : 0;
  // The other rank writes over the slot, so what both need is kept here too.
  std::byte* const kept = scatters_ ? nullptr : aligned_room(kept_, lockstep_.slot_bytes());
  if (step_ != 0) {
    for (int from = 0; from < local_.size; ++from) local_.sources[from] = lockstep_.slot_from(from);
    local_.sources[local_.rank] = kept;
    join(piece(step_ - 1), local_.rank * block_stride, 1);
    lockstep_.trade_slots();
  }
  const auto [first, items] = piece(step_);
  if (items == 0) return false;
  for (int nth = 1; nth < local_.size && reducer_.fits(); ++nth) {
    const int to = local_.nth_other(nth);
    reducer_.pack(to * block_stride + first, items, lockstep_.slot_to(to), kept);
  }
  return post();
}

// As copying::reduce_in_rounds: a piece is dealt to its owner, who writes the result over it, and then collected.
bool SharedParts::in_rounds() {
  const size_t slot = reducer_.division().most_subtrees() * piece_items_ * reducer_.partial_bytes();
  const size_t width = reducer_.output_bytes();
  const auto piece_of = [&](int owner, size_t age) {
    return step_ < age ? Piece{0, 0} : piece((step_ - age) * local_.size + owner);
  };
  if (const Piece own = piece_of(local_.rank, 1); own.items != 0) {
    for (int nth = 1; nth < local_.size; ++nth) {
      const int from = local_.nth_other(nth);
      local_.sources[from] = local_.targets[nth] = lockstep_.inbox(from, Lockstep::kAreaBytes) + local_.rank * slot;
    }
    local_.sources[local_.rank] = nullptr;
    join(own, 0, local_.size);
  }
  for (int nth = 1; nth < local_.size && reducer_.fits(); ++nth) {
    const int owner = local_.nth_other(nth);
    std::byte* const parcel = lockstep_.outbox(Lockstep::kAreaBytes) + owner * slot;
    const Piece result = piece_of(owner, 2);
    copy_plain(call_->out + result.first * width, parcel, result.items * width);
    if (const auto [first, items] = piece_of(owner, 0); items != 0) reducer_.pack(first, items, parcel);
  }
  return (step_ == 0 || piece_of(0, 1).items != 0) && post();
}

Progress SharedParts::advance() {
  for (bool moved = false;; moved = true) {
    if (step_ != 0 && !lockstep_.all_posted()) return progress_of(false, moved);
    if (step_ == 1 && lockstep_.marks_differed()) reducer_.share_doubt();
    if ((step_ != 0 && reducer_.is_in_doubt()) || !(this->*algorithm_)()) return Progress::done;
    ++step_;
  }
}

}  // namespace unisono::impl
