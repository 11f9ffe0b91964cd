#pragma once

#include <array>
#include <atomic>

#include "base/bytes.h"
#include "route/route.h"

namespace unisono::impl {

// For a communicator's first steps all ranks' posts lie together, so that one which is little used touches few pages.
// From then on each rank's have pages of their own: processors fetch ahead within a page, and so take lines from ranks
// that are about to write them, which costs a short call a sixth of its time. The step alone decides, so all ranks
// move at once.
inline constexpr uint64_t kStepsWithPackedPosts = 128;

// What a rank says of lengths that only two ranks know; see lengths.h. It takes the end of the note.
struct LengthSummary {
  uint64_t balance;
  size_t longest;
};

// The second line of a post. Only the calls that need a field write it, and short plain ones need none.
struct Aside {
  Factor factor;              // Of a scaled sum.
  std::atomic<size_t> moved;  // See Pipes.
  std::atomic<size_t> piped_from;
  // The root's BufferKeys. A v-form's note is too short for them, and in the outbox its pipes would overwrite them.
  std::array<uintptr_t, 4> keys;
};

// What a rank shows the others for one step of a call. Processors fetch lines in pairs.
struct alignas(2 * kCacheLine) Post {
  static constexpr size_t kNoteBytes = kBytesInPost;

  // The note, and any other payload, must be written first: a reader that sees the step takes all else to be there.
  void publish(uint64_t new_step, Stamp call_stamp, const Signature& announced) {
    stamp = call_stamp;
    signature = announced;
    step.store(new_step, std::memory_order_release);
  }
  [[nodiscard]] bool is_for(Stamp call_stamp, const Signature& announced) const {
    return signature == announced && stamp == call_stamp;
  }

  std::atomic<uint64_t> step;
  Stamp stamp;
  Signature signature;
  std::array<std::byte, kNoteBytes> note;
  Aside aside;
};
static_assert(sizeof(Post) == 2 * kCacheLine);

}  // namespace unisono::impl
