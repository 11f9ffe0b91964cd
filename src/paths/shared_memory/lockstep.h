#pragma once

#include <atomic>
#include <vector>

#include "control/health.h"
#include "cpu/caches.h"
#include "paths/shared_memory/post.h"

namespace unisono::impl {

// The ranks of one host move through numbered steps. In each, a rank fills its outbox, posts, and waits until all have
// posted; then it may read their outboxes, or answer in a part that is meant for it alone. Every post carries the
// call's signature, so ranks that disagree find out in the first step, whichever algorithm each chose.
//
// Two outboxes per rank suffice: nobody fills the one for step n+2 until all have posted n+1, and so have read n.
class Lockstep {
 public:
  static constexpr size_t kNoteBytes = Post::kNoteBytes;
  static constexpr size_t kAreaBytes = 512 * kKiB;

  static size_t bytes_for(int seats) { return size_t(seats) * kSeatBytes; }
  Lockstep(std::byte* memory, const Health& health);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  void begin(const Call& call) {
    call_number_ = call.number;
    signature_ = call.announced();
  }

  // A payload of `bytes` that fits rides in the same cache line as the post. Readers pass the same `bytes`.
  [[nodiscard]] std::byte* outbox(size_t bytes) const { return box(rank_, step_ + 1, bytes); }
  [[nodiscard]] std::byte* inbox(int from, size_t bytes) const { return box(from, step_, bytes); }

  // Two ranks also have two slots between them, which change hands at each trade: a rank refills the slot that it has
  // just emptied, whose lines are then in its own cache.
  [[nodiscard]] size_t slot_bytes() const { return slot_bytes_; }
  [[nodiscard]] std::byte* slot_to(int to) const { return swapped_ ? slot(to, rank_) : slot(rank_, to); }
  [[nodiscard]] std::byte* slot_from(int from) const { return swapped_ ? slot(rank_, from) : slot(from, rank_); }
  // After this rank has emptied the slots from all others.
  void trade_slots() { swapped_ = !swapped_; }

  // A mark tells the others that this rank has chosen for itself how to begin.
  void set_mark(bool marked) { call_number_ = marked ? call_number_ | kMark : call_number_ & ~kMark; }
  // Whether the marks differed in the step that all_posted has just confirmed. Asking clears it.
  bool marks_differed() { return std::exchange(marks_differed_, false); }

  void post() {
    ++step_;
    post_of(rank_, step_).publish(step_, call_number_, signature_);
  }

  // A rank may also fill its outbox after it has posted, and count the bytes that are there in the note's place.
  void post_unfilled() {
    filled(post_of(rank_, step_ + 1)).store(0, std::memory_order_relaxed);
    post();
  }
  void report_filled(size_t bytes) const {
    filled(post_of(rank_, step_)).store(bytes, std::memory_order_release);
    health_.doorbells().ring_all();
  }
  [[nodiscard]] size_t filled_by(int from) const {
    return filled(post_of(from, step_)).load(std::memory_order_acquire);
  }

  // Throws if the ranks are in different calls.
  [[nodiscard]] bool all_posted() {
    // No early exit, so that the cache misses overlap.
    bool all = true;
    for (int from = 0; from < size_; ++from) all &= has_posted(from);
    if (!all) return false;
    for (int from = 0; from < size_; ++from) {
      if (from != rank_ && !post_of(from, step_).is_for(call_number_, signature_)) examine(from);
    }
    // Nobody reads the next post now. Taking its line back overlaps with whatever the rank does until then.
    prefetch_to_write(&post_of(rank_, step_ + 1));
    health_.doorbells().ring_all();
    return true;
  }

  [[nodiscard]] std::vector<int> missing() const;

 private:
  static constexpr size_t kSlotsBytes = 256 * kKiB;
  static constexpr uint64_t kMark = uint64_t{1} << 63;

  // The odd lines keep the seats' posts, and the areas that one reduction reads side by side, in different cache sets.
  static constexpr size_t kSeatBytes = 2 * sizeof(Post) + 2 * kAreaBytes + kSlotsBytes + 2 * kCacheLine;

  [[nodiscard]] Post& post_of(int rank, uint64_t step) const {
    return reinterpret_cast<Post*>(memory_ + size_t(rank) * kSeatBytes)[step % 2];
  }
  static std::atomic_ref<size_t> filled(Post& post) {
    return std::atomic_ref(*reinterpret_cast<size_t*>(post.note.data()));
  }
  [[nodiscard]] bool has_posted(int rank) const {
    return post_of(rank, step_).step.load(std::memory_order_acquire) == step_;
  }
  [[nodiscard]] std::byte* box(int rank, uint64_t step, size_t bytes) const {
    if (bytes <= kNoteBytes) return post_of(rank, step).note.data();
    return memory_ + size_t(rank) * kSeatBytes + 2 * sizeof(Post) + step % 2 * kAreaBytes;
  }
  [[nodiscard]] std::byte* slot(int seat, int index) const {
    return memory_ + size_t(seat) * kSeatBytes + 2 * sizeof(Post) + 2 * kAreaBytes + index * slot_bytes_;
  }
  void examine(int from);

  std::byte* memory_;
  const Health& health_;
  int rank_;
  int size_;
  size_t slot_bytes_ = round_down(kSlotsBytes / size_, kCacheLine);
  bool swapped_ = false;
  uint64_t step_ = 0;
  uint64_t call_number_ = 0;
  Signature signature_;
  bool marks_differed_ = false;
};

}  // namespace unisono::impl
