#include "paths/shared_memory/pipes.h"

#include "paths/shared_memory/lengths.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

// From here on, the two ends gain by copying side by side.
constexpr size_t kLongestShortBlock = 4 * kKiB;
constexpr size_t kLongestShortScatter = 8 * kKiB;
// From here on, a copy less is worth waiting for the other end.
constexpr size_t kLeastMappedBytes = 8 * kKiB;
// No copy is longer, so that progress shows, and a lender that fails never waits long.
constexpr size_t kLongestCopy = 4 * kMiB;
constexpr size_t kStillDirect = SIZE_MAX;

}  // namespace

const BufferKeys& Pipes::root_keys() const {
  return *reinterpret_cast<const BufferKeys*>(lockstep_.aside(root_).keys.data());
}

// A scatter's blocks share an outbox, so they are all short or none is.
bool Pipes::is_short(size_t bytes) const {
  if (gathers_) return bytes <= kLongestShortBlock;
  return longest_ <= kLongestShortBlock && longest_ * local_.size <= kLongestShortScatter;
}

// Ranks that reach into one process contend for its page tables, so the more there are, the longer a block must be.
// Below that length both ways take a scatter about as long, and they work side by side; so each serves half of the
// members.
bool Pipes::is_worth_the_kernel(int member, size_t bytes) const {
  if (!local_.kernel.are_allowed()) return false;
  if (!local_.kernel.are_quick()) return local_.size > 2 && bytes > (gathers_ ? Lockstep::kAreaBytes : 128 * kKiB);
  if (local_.size == 2) return bytes >= 32 * kKiB;
  if (gathers_) return bytes >= 128 * kKiB;
  return bytes >= (place_of(member) % 2 == 0 ? 16 : 64) * kKiB;
}

// Both ends must come to the same answer.
bool Pipes::is_scattered_directly(int member, size_t bytes) const {
  const Roster& roster = local_.membership.roster;
  const bool is_mapped = root_keys().is_in_heap() || roster.member(member).process == roster.member(root_).process;
  return is_mapped ? bytes >= kLeastMappedBytes : is_worth_the_kernel(member, bytes);
}

// Two ranks use their slot where it holds the block. If they take turns, each then writes lines that it has just read.
std::span<std::byte> Pipes::ring_of(int member, size_t bytes) const {
  if (local_.size == 2 && bytes <= lockstep_.slot_bytes())
    return {gathers_ ? lockstep_.slot_between(member, root_) : lockstep_.slot_between(root_, member),
            lockstep_.slot_bytes()};
  if (gathers_) return {lockstep_.inbox(member, Lockstep::kAreaBytes), Lockstep::kAreaBytes};
  const size_t capacity =
      std::min(round_up(longest_, kCacheLine), round_down(Lockstep::kAreaBytes / (local_.size - 1), kCacheLine));
  return {lockstep_.inbox(root_, Lockstep::kAreaBytes) + place_of(member) * capacity, capacity};
}

Pipes::Pipe Pipes::pipe_of(int member) const {
  const bool is_root = local_.rank == root_;
  const bool sends = is_root != gathers_;
  const Span block = sends ? local_.in[member] : local_.out[member];
  return {.ring = ring_of(member, block.bytes),
          .block = (sends ? const_cast<std::byte*>(local_.call->in) : local_.call->out) + block.offset,
          .bytes = block.bytes,
          .moved = is_root ? lockstep_.table(root_)[member].moved : lockstep_.aside(member).moved,
          .other_end = is_root ? member : root_};
}

void Pipes::post_as_root() {
  const Call& call = *local_.call;
  longest_ = local_.block;
  served_.clear();
  own_copied_ = 0;
  if (!is_short(longest_)) {
    if (!varies_) post_block_table(local_);
    new (lockstep_.next_aside().keys.data()) BufferKeys(gathers_ ? call.out : call.in);
    for (int nth = 1; nth < local_.size; ++nth) {
      if (!is_short(blocks()[local_.nth_other(nth)].bytes)) served_.push_back(local_.nth_other(nth));
    }
  } else if (!gathers_) {
    std::byte* const outbox = lockstep_.outbox(longest_ * (local_.size - 1));
    for (int member = 0; member < local_.size; ++member) {
      if (const Span block = local_.in[member]; member != root_)
        copy_ahead(outbox + place_of(member) * longest_, call.in + block.offset, block.bytes);
    }
  }
}

void Pipes::post_as_member() {
  const Call& call = *local_.call;
  const size_t bytes = longest_ = local_.block;
  if (gathers_ && is_short(bytes)) return copy_plain(lockstep_.outbox(bytes), call.in, bytes);
  if (!varies_ && is_short(bytes)) return;
  const bool is_mapped = Heap::holding(call.in) != nullptr || local_.membership.roster.is_in_this_process(root_);
  const bool proposes_direct = (is_mapped && bytes >= kLeastMappedBytes) ||
                               (is_worth_the_kernel(local_.rank, bytes) && !local_.kernel.is_refused(root_));
  Aside& aside = lockstep_.next_aside();
  aside.moved.store(0, std::memory_order_relaxed);
  aside.piped_from.store(!gathers_ || proposes_direct ? kStillDirect : 0, std::memory_order_relaxed);
}

void Pipes::start(const Call& call, Route& /*taken*/) {
  local_.begin(call);
  const CollectiveInfo& collective = info(call.collective);
  root_ = call.root;
  gathers_ = collective.root == Root::has_the_output;
  varies_ = collective.lengths == Lengths::pairwise;
  if (varies_) post_lengths(local_);
  local_.rank == root_ ? post_as_root() : post_as_member();
  lockstep_.post();
  const bool sends = (local_.rank == root_) != gathers_;
  if (sends && (local_.size > 2 || is_short(longest_)))
    lockstep_.note_lent(gathers_ ? longest_ : longest_ * (local_.size - 1));
  // A member with a GPU buffer waits for the root of a scatterv before it posts, and may be asleep.
  if (varies_ && !gathers_ && sends) local_.membership.doorbells.ring_all();
  is_confirmed_ = false;
  may_leave_ = lockstep_.is_familiar(call) && sends;
}

bool Pipes::confirm() {
  if (is_confirmed_) return false;
  if (!lockstep_.all_posted()) return false;
  if (varies_) {
    if (!compare_lengths(local_)) return false;
    longest_ = lockstep_.lengths(root_).longest;
    // Blocks may have turned out shorter than their room.
    if (!gathers_ && local_.rank != root_) local_.block = local_.out[root_].bytes;
    if (gathers_) std::erase_if(served_, [&](int member) { return is_short(local_.out[member].bytes); });
  }
  return is_confirmed_ = true;
}

// The count is stored after the bytes were written or read, since it hands their room to the other end.
void Pipes::publish(const Pipe& pipe, size_t moved) const {
  pipe.moved.store(moved, std::memory_order_release);
  local_.membership.doorbells.ring(pipe.other_end, Lane::collectives);
}

// Both return whether anything moved. They go in parts, so that the other end can follow closely.
bool Pipes::fill(const Pipe& pipe, size_t taken) const {
  const size_t part = std::clamp(round_up(pipe.bytes / 8, kCacheLine), 4 * kKiB, 32 * kKiB);
  const size_t first = std::max(taken, pipe.moved.load(std::memory_order_relaxed));
  const size_t end = std::min(pipe.bytes, taken + pipe.ring.size());
  if (first >= end) return false;
  local_.streaming_trial.fill(end - first, [&](bool streaming) {
    for (size_t filled = first; filled < end;) {
      const size_t place = filled % pipe.ring.size();
      const size_t bytes = std::min({part, end - filled, pipe.ring.size() - place});
      local_.copy_shared(&pipe.ring[place], pipe.block + filled, bytes, streaming);
      publish(pipe, filled += bytes);
    }
  });
  return true;
}

bool Pipes::empty(const Pipe& pipe, size_t filled) const {
  const size_t first = pipe.moved.load(std::memory_order_relaxed);
  for (size_t taken = first; taken < filled;) {
    const size_t place = taken % pipe.ring.size();
    const size_t bytes = std::min({64 * kKiB, filled - taken, pipe.ring.size() - place});
    local_.copy_shared(pipe.block + taken, &pipe.ring[place], bytes, local_.streaming);
    publish(pipe, taken += bytes);
  }
  return first < filled;
}

// Returns whether the root is done with the member. Until all have posted, a member's counts may be an older call's.
bool Pipes::serve(int member, bool& moved) const {
  const Pipe pipe = pipe_of(member);
  const Aside& theirs = lockstep_.aside(member);
  // In this order: a member says from where it uses the pipe before it moves anything there.
  const size_t their_count = is_confirmed_ ? theirs.moved.load(std::memory_order_acquire) : 0;
  size_t piped_from = is_confirmed_ ? theirs.piped_from.load(std::memory_order_acquire) : kStillDirect;
  if (!gathers_ && !is_scattered_directly(member, pipe.bytes)) piped_from = 0;
  if (const size_t direct = piped_from == kStillDirect ? their_count : piped_from;
      direct > pipe.moved.load(std::memory_order_relaxed)) {
    pipe.moved.store(direct, std::memory_order_release);
    moved = true;
  }
  if (piped_from != kStillDirect)
    moved |= gathers_ ? empty(pipe, their_count) : fill(pipe, std::max(their_count, piped_from));
  return pipe.moved.load(std::memory_order_relaxed) == pipe.bytes;
}

void Pipes::take_short_blocks() {
  for (int member = 0; member < local_.size; ++member) {
    if (const size_t bytes = local_.out[member].bytes; member != root_ && is_short(bytes) && bytes > Post::kNoteBytes)
      prefetch_to_read(lockstep_.inbox(member, bytes), std::min(bytes, kPrefetchBytes));
  }
  for (int member = 0; member < local_.size; ++member) {
    if (const Span block = local_.out[member]; member != root_ && is_short(block.bytes))
      copy_plain(local_.call->out + block.offset, lockstep_.inbox(member, block.bytes), block.bytes);
  }
}

// A part of it, so that the pipes are not left waiting. Returns whether there was any.
bool Pipes::copy_own_block() {
  const Span part{own_copied_, served_.empty() ? kLongestCopy : 128 * kKiB};
  const Span from = clip(local_.in[root_], part);
  if (from.bytes == 0) return false;
  local_.deliver(local_.call->out + clip(local_.out[root_], part).offset, local_.call->in + from.offset, from.bytes);
  own_copied_ += from.bytes;
  return true;
}

Progress Pipes::advance_root() {
  bool moved = (!may_leave_ || !served_.empty()) && confirm();
  if (moved && gathers_) take_short_blocks();
  std::erase_if(served_, [&](int member) { return serve(member, moved); });
  if (!moved || served_.empty()) moved |= copy_own_block();
  return progress_of(served_.empty() && own_copied_ == local_.in[root_].bytes && (is_confirmed_ || may_leave_), moved);
}

// Returns whether there was a way.
bool Pipes::copy_directly(const Pipe& pipe, Span part) {
  const Lockstep::BlockEntry& entry = lockstep_.table(root_)[local_.rank];
  const uintptr_t address = (gathers_ ? entry.out : entry.in) + part.offset;
  const std::span own(pipe.block + part.offset, part.bytes);
  std::byte* const theirs = heaps_.find(root_, root_keys(), address, part.bytes);
  const Loan loan(local_.membership);
  if (theirs == nullptr) {
    return is_worth_the_kernel(local_.rank, pipe.bytes) && local_.kernel.reaches(root_, root_keys().process) &&
           (gathers_ ? local_.kernel.write(root_, address, own) : local_.kernel.read(root_, address, own));
  }
  gathers_ ? local_.deliver(theirs, own.data(), own.size()) : local_.deliver(own.data(), theirs, own.size());
  // A root that has failed may have given its buffer back to the program while this rank was stopped.
  local_.membership.failure.throw_if_set();
  return true;
}

Progress Pipes::advance_directly(const Pipe& pipe) {
  size_t done = pipe.moved.load(std::memory_order_relaxed);
  if (const Span part = clip({0, pipe.bytes}, {done, kLongestCopy}); copy_directly(pipe, part)) {
    done += part.bytes;
  } else {
    lockstep_.aside(local_.rank).piped_from.store(done, std::memory_order_release);
  }
  publish(pipe, done);
  return progress_of(done == pipe.bytes, true);
}

Progress Pipes::advance_member() {
  if (gathers_ && is_short(local_.block)) return progress_of(may_leave_ || confirm(), false);
  const bool moved = confirm();
  const size_t bytes = local_.block;
  if (!gathers_ && !is_confirmed_) return Progress::stuck;
  if (!gathers_ && is_short(bytes)) {
    const std::byte* const blocks = lockstep_.inbox(root_, longest_ * (local_.size - 1));
    copy_plain(local_.call->out, blocks + place_of(local_.rank) * longest_, bytes);
    return Progress::done;
  }
  const Pipe pipe = pipe_of(local_.rank);
  const size_t piped_from = lockstep_.aside(local_.rank).piped_from.load(std::memory_order_relaxed);
  if (piped_from == kStillDirect && (gathers_ || is_scattered_directly(local_.rank, bytes)))
    return is_confirmed_ ? advance_directly(pipe) : Progress::stuck;
  const size_t roots_count =
      is_confirmed_ ? lockstep_.table(root_)[local_.rank].moved.load(std::memory_order_acquire) : 0;
  const bool has_copied = gathers_ ? fill(pipe, std::max(roots_count, piped_from)) : empty(pipe, roots_count);
  const bool is_whole = pipe.moved.load(std::memory_order_relaxed) == bytes;
  return progress_of(is_whole && (is_confirmed_ || may_leave_), moved || has_copied);
}

Progress Pipes::advance() {
  const Progress progress = local_.rank == root_ ? advance_root() : advance_member();
  if (progress != Progress::done) return progress;
  // Whether or not a slot was used: the two must stay in step, whatever each knows of the lengths.
  if (local_.size == 2) lockstep_.trade_slots();
  is_confirmed_ ? lockstep_.take_back_outbox() : lockstep_.leave();
  return progress;
}

std::vector<int> Pipes::awaited() const {
  if (!is_confirmed_) return lockstep_.missing();
  std::vector<int> ranks = local_.rank == root_ ? served_ : std::vector{root_};
  std::ranges::sort(ranks);
  return ranks;
}

bool Pipes::abandon() noexcept {
  if (!since_failure_) since_failure_.emplace();
  return Loan::all_are_returned(local_.membership, since_failure_->elapsed());
}

}  // namespace unisono::impl
