#pragma once

#include <atomic>
#include <vector>

#include "cpu/caches.h"
#include "engine/path.h"
#include "paths/shared_memory/post.h"

namespace unisono::impl {

// The ranks of one host move through numbered steps. In each, a rank fills its outbox, posts, and waits until all have
// posted; then it may read their outboxes, or answer in a part that is meant for it alone. Every post carries the
// call's signature, so ranks that disagree find out in the first step, whichever algorithm each chose.
//
// Two outboxes per rank suffice: nobody fills the one for step n+2 until all have posted n+1, and so have read n. A
// rank that leaves a step without waiting keeps to that: the wait is the remainder with which its next call begins.
class Lockstep final : Remainder {
 public:
  // Where ranks may differ in placement, one that has begun a call on host memory gets this if another has a GPU
  // buffer.
  struct PeerIsOnGpu : std::exception {};

  // A rank's blocks for one other, in a call that needs a table of them.
  struct BlockEntry {
    uintptr_t in;
    uintptr_t out;
    size_t in_bytes;
    std::atomic<size_t> moved;  // See Pipes.
  };

  static constexpr size_t kNoteBytes = Post::kNoteBytes;
  static constexpr size_t kAreaBytes = 512 * kKiB;

  static size_t bytes_for(int local_ranks) {
    return packed_bytes(local_ranks) + size_t(local_ranks) * (kRankBytes + 2 * table_bytes(local_ranks));
  }
  Lockstep(std::byte* memory, const PathWiring& wiring);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  void begin(const Call& call) {
    stamp_ = call.stamp;
    signature_ = call.announced();
    marks_differed_ = false;
    note_bytes_ = kNoteBytes;
  }
  // For the rest of the call, and on all ranks alike. It spares a short call a second cache line.
  void make_room_for_lengths() { note_bytes_ = kNoteBytes - sizeof(LengthSummary); }

  // A payload of `bytes` that fits rides in the same cache line as the post. The size chooses the box, so readers pass
  // the same `bytes`.
  [[nodiscard]] std::byte* outbox(size_t bytes) const { return box(rank_, step_ + 1, bytes); }
  [[nodiscard]] std::byte* inbox(int from, size_t bytes) const { return box(from, step_, bytes); }

  // These go with a post as an outbox does.
  [[nodiscard]] Aside& next_aside() const { return post_of(rank_, step_ + 1).aside; }
  [[nodiscard]] Aside& aside(int rank) const { return post_of(rank, step_).aside; }
  [[nodiscard]] LengthSummary& next_lengths() const { return lengths_in(post_of(rank_, step_ + 1)); }
  [[nodiscard]] const LengthSummary& lengths(int rank) const { return lengths_in(post_of(rank, step_)); }
  [[nodiscard]] BlockEntry* next_table() const { return table_of(rank_, step_ + 1); }
  [[nodiscard]] BlockEntry* table(int rank) const { return table_of(rank, step_); }

  // Two ranks also have two slots between them, which change hands at each trade: a rank refills the slot that it has
  // just emptied, whose lines are then in its own cache.
  [[nodiscard]] size_t slot_bytes() const { return slot_bytes_; }
  [[nodiscard]] std::byte* slot_between(int from, int to) const { return swapped_ ? slot(to, from) : slot(from, to); }
  [[nodiscard]] std::byte* slot_to(int to) const { return slot_between(rank_, to); }
  [[nodiscard]] std::byte* slot_from(int from) const { return slot_between(from, rank_); }
  // After this rank has emptied the slots from all others.
  void trade_slots() { swapped_ = !swapped_; }

  // A mark tells the others that this rank has chosen for itself how to begin.
  // Two bits hold it, so kinds of calls that never meet share a value.
  enum class Mark : uint8_t { none = 0, on_gpu = 1, peer_buffers = 2, kernel_reads = 3, other_parts = 3 };
  void set_mark(Mark mark) { stamp_ = without_mark(stamp_) | Stamp(mark) << kMarkShift; }
  // Whether the marks differed in the step that all_posted has just confirmed. Asking clears it.
  bool marks_differed() { return std::exchange(marks_differed_, false); }

  [[gnu::always_inline]] void post() {
    ++step_;
    post_of(rank_, step_).publish(step_, stamp_, signature_);
  }

  // Readers take an outbox's lines away, and refilling it would begin with a wait for them. So a rank notes after a
  // post how much the others will read, and takes those lines back at the end of a later call, once all have posted.
  void note_lent(size_t bytes) { lent_[step_ % 2] = bytes > note_bytes_ ? std::min(bytes, kMostTakenBack) : 0; }
  void take_back_outbox() {
    if (const size_t bytes = std::exchange(lent_[(step_ + 1) % 2], 0); bytes != 0)
      prefetch_to_write(outbox(bytes), bytes);
  }

  // A rank may also fill its outbox after it has posted, and count the bytes that are there in the note's place.
  void post_unfilled() {
    filled(post_of(rank_, step_ + 1)).store(0, std::memory_order_relaxed);
    post();
  }
  void report_filled(size_t bytes) const {
    filled(post_of(rank_, step_)).store(bytes, std::memory_order_release);
    membership_.doorbells.ring_all();
  }
  [[nodiscard]] size_t filled_by(int from) const {
    return filled(post_of(from, step_)).load(std::memory_order_acquire);
  }

  // Before this rank posts: whether another has, and what it says of its lengths if it is in the same call, unmarked.
  [[nodiscard]] bool is_ahead(int rank) const {
    return post_of(rank, step_ + 1).step.load(std::memory_order_acquire) == step_ + 1;
  }
  [[nodiscard]] const LengthSummary* lengths_ahead(int rank) const {
    Post& post = post_of(rank, step_ + 1);
    return post.is_for(stamp_, signature_) ? &lengths_in(post) : nullptr;
  }
  [[nodiscard]] const BlockEntry* table_ahead(int rank) const { return table_of(rank, step_ + 1); }

  // Throws if the ranks are in different calls.
  [[nodiscard]] bool all_posted() {
    // No early exit, so that the cache misses overlap.
    bool all = true;
    for (int from = 0; from < size_; ++from) all &= has_posted(from);
    if (!all) return false;
    for (int from = 0; from < size_; ++from) {
      if (from != rank_ && !post_of(from, step_).is_for(stamp_, signature_)) examine(from);
    }
    // Nobody reads the next post now. Taking its line back overlaps with whatever the rank does until then. Not
    // earlier: right behind the test above, a wrong guess of the processor could take it from ranks that still read it.
    prefetch_to_write(&post_of(rank_, step_ + 1));
    membership_.doorbells.ring_all();
    return true;
  }

  [[nodiscard]] std::vector<int> missing() const;

  // In place of all_posted, at the end of a call.
  void leave() {
    remainder_ = this;
    membership_.doorbells.ring_all();
  }
  // Whether a rank that only sends may leave the call's first step, and so return before a mismatch is known. It may if
  // the call is like the last of its kind, but for the root. A mistake in a program thus fails the very call that makes
  // it, as a rule, and a loop runs at full speed.
  bool is_familiar(const Call& call) {
    const std::tuple shape(call.count, call.signature.type, call.signature.op, true);
    return call.whole == nullptr && !call.may_meet_gpu &&
           std::exchange(last_shapes_[size_t(call.collective)], shape) == shape;
  }

 private:
  static constexpr size_t kSlotsBytes = 256 * kKiB;
  static constexpr size_t kMostTakenBack = 4 * kKiB;
  static constexpr int kMarkShift = 62;

  static constexpr size_t kPackedBoxBytes = 128;
  // The odd lines keep the ranks' posts, and the areas that one reduction reads side by side, in different cache sets.
  static constexpr size_t kRankBytes = 2 * sizeof(Post) + 2 * kAreaBytes + kSlotsBytes + 2 * kCacheLine;

  struct PackedPost {
    Post post;
    std::array<std::byte, kPackedBoxBytes> box;
  };

  static size_t table_bytes(int local_ranks) { return round_up(local_ranks * sizeof(BlockEntry), 2 * kCacheLine); }
  static Stamp without_mark(Stamp stamp) { return stamp % (Stamp{1} << kMarkShift); }
  static size_t packed_bytes(int local_ranks) { return round_up(2 * local_ranks * sizeof(PackedPost), 4 * kKiB); }
  [[nodiscard]] PackedPost& packed(int rank, uint64_t step) const { return packed_[2 * rank + step % 2]; }
  [[nodiscard]] std::byte* part_of(int rank) const { return parts_ + size_t(rank) * kRankBytes; }
  [[nodiscard]] Post& post_of(int rank, uint64_t step) const {
    if (step < kStepsWithPackedPosts) [[unlikely]]
      return packed(rank, step).post;
    return reinterpret_cast<Post*>(part_of(rank))[step % 2];
  }
  static std::atomic_ref<size_t> filled(Post& post) {
    return std::atomic_ref(*reinterpret_cast<size_t*>(post.note.data()));
  }
  static LengthSummary& lengths_in(Post& post) {
    return *reinterpret_cast<LengthSummary*>(&post.note[kNoteBytes - sizeof(LengthSummary)]);
  }
  [[nodiscard]] bool has_posted(int rank) const {
    return post_of(rank, step_).step.load(std::memory_order_acquire) == step_;
  }
  [[nodiscard, gnu::always_inline]] std::byte* box(int rank, uint64_t step, size_t bytes) const {
    if (bytes <= note_bytes_) return post_of(rank, step).note.data();
    if (step < kStepsWithPackedPosts && bytes <= kPackedBoxBytes) [[unlikely]]
      return packed(rank, step).box.data();
    return part_of(rank) + 2 * sizeof(Post) + step % 2 * kAreaBytes;
  }
  [[nodiscard]] std::byte* slot(int rank, int index) const {
    return part_of(rank) + 2 * sizeof(Post) + 2 * kAreaBytes + index * slot_bytes_;
  }
  [[nodiscard]] BlockEntry* table_of(int rank, uint64_t step) const {
    return reinterpret_cast<BlockEntry*>(part_of(size_) + (2 * size_t(rank) + step % 2) * table_bytes(size_));
  }
  void examine(int from);

  bool finish() override { return all_posted(); }
  [[nodiscard]] std::vector<int> awaited() const override { return missing(); }

  const Membership& membership_;
  Remainder*& remainder_;
  int rank_;
  int size_;
  PackedPost* packed_;
  std::byte* parts_;
  size_t slot_bytes_ = round_down(kSlotsBytes / size_, kCacheLine);
  bool swapped_ = false;
  uint64_t step_ = 0;
  std::array<size_t, 2> lent_{};  // By outbox.
  size_t note_bytes_ = kNoteBytes;
  Stamp stamp_ = 0;
  Signature signature_;
  bool marks_differed_ = false;
  std::array<std::tuple<size_t, uint8_t, uint8_t, bool>, kCollectives.size()> last_shapes_{};
};

}  // namespace unisono::impl
