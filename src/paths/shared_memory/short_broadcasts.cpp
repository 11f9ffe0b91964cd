#include "paths/shared_memory/short_broadcasts.h"

#include <algorithm>

#include "cpu/caches.h"
#include "cpu/copies.h"
#include "engine/executor.h"

namespace unisono::impl {

ShortBroadcasts::ShortBroadcasts(std::byte* memory, const PathWiring& wiring)
    : packed_(reinterpret_cast<Post*>(memory)),
      parts_(memory + packed_bytes(wiring.membership.roster.local_size())),
      membership_(wiring.membership),
      counters_(wiring.counters),
      remainder_(wiring.remainder),
      rank_(membership_.roster.local_rank),
      size_(membership_.roster.local_size()) {}

void ShortBroadcasts::start(const Call& call, Route& /*taken*/) {
  call_ = &call;
  if (call.whole == nullptr) counters_.add(UNISONO_SHARED_MEMORY_BYTES, call.block_bytes());
  const Signature last = std::exchange(signature_, call.signature);
  const bool follows_a_turn = turn_ != 0;
  runs_ahead_ = follows_a_turn && last.root == rank_ && call.root == rank_;
  const bool root_moves =
      follows_a_turn && last.root != call.root && last.count == call.count && last.type == call.type;
  leaves_ = std::exchange(root_has_moved_, root_moves) && root_moves && call.root == rank_ && call.whole == nullptr;
  stamp_ = call.stamp;
  // A slot is free once all have posted the turn after its last. Waiting for half the ring makes the wait rare.
  const bool slot_is_free = ++turn_ < posted_by_all_ + kTurns;
  awaited_turn_ = turn_ - kTurns / 2;
  if (slot_is_free) post();
}

std::byte* ShortBroadcasts::payload(int root, uint64_t turn, size_t bytes) const {
  if (bytes <= Post::kNoteBytes) return post_of(root, turn).note.data();
  auto* ring = reinterpret_cast<std::byte*>(part_of(root) + kTurns);
  const size_t* length = kPayloadLengths.data();
  for (; *length < bytes; ++length) ring += kTurns * *length;
  return ring + turn % kTurns * *length;
}

void ShortBroadcasts::post() {
  if (call_->root == rank_) copy_plain(payload(rank_, turn_, call_->block_bytes()), call_->in, call_->block_bytes());
  post_of(rank_, turn_).publish(turn_, call_->stamp, call_->announced());
  awaited_turn_ = turn_;
}

bool ShortBroadcasts::all_posted() {
  bool all = true;
  for (int from = 0; from < size_; ++from) all &= has_posted(from);
  if (all) posted_by_all_ = awaited_turn_;
  return all;
}

// Returns the bytes that the root has sent.
inline size_t ShortBroadcasts::compare_posts() const {
  size_t bytes = call_->block_bytes();
  for (int from = 0; from < size_; ++from) {
    const Post& post = post_of(from, turn_);
    if (post.is_for(call_->stamp, call_->announced())) [[likely]]
      continue;
    if (post.stamp != call_->stamp || call_->whole != nullptr || !call_->signature.agrees_with(post.signature))
      throw Disagreement(from, post.stamp, post.signature);
    const size_t count = post.signature.count;
    if (from == call_->root && count > call_->count)
      throw length_mismatch(membership_, *call_, from, count, call_->count);
    if (from == call_->root) bytes = count * call_->element_size();
  }
  return bytes;
}

bool ShortBroadcasts::finish() {
  if (!all_posted()) return false;
  for (int from = 0; from < size_; ++from) {
    const Post& post = post_of(from, turn_);
    if (post.stamp != stamp_ || !signature_.agrees_with(post.signature))
      throw Disagreement(from, post.stamp, post.signature);
  }
  return true;
}

// Returns whether all have posted.
bool ShortBroadcasts::confirm_and_receive() {
  constexpr size_t kMostWatchedBytes = 256;
  const int root = call_->root;
  // A few lines then travel beside the root's post, and not behind it.
  if (const size_t room = call_->block_bytes(); root != rank_ && room > Post::kNoteBytes && room <= kMostWatchedBytes)
    prefetch_to_read(payload(root, turn_, room), room);
  if (!all_posted()) return false;
  const size_t bytes = compare_posts();
  if (root == rank_) return true;
  copy_plain(call_->out, payload(root, turn_, bytes), bytes);
  if (!root_has_moved_) {
    // A root that runs ahead has written the next one already. If it has not, the lines are still in this cache.
    prefetch_to_read(&post_of(root, turn_ + 1));
    prefetch_to_read(payload(root, turn_ + 1, bytes), bytes);
  } else if (bytes > kMostWatchedBytes && rank_ == (root + 1) % size_) {
    prefetch_to_write(payload(rank_, turn_ + 1, bytes), bytes);  // A root that moves tends to go round.
  }
  return true;
}

Progress ShortBroadcasts::advance() {
  Progress progress = Progress::stuck;
  if (awaited_turn_ != turn_) {
    if (!all_posted()) return progress;
    post();
    progress = Progress::moved;
  }
  if (leaves_) {
    remainder_ = this;
  } else if (!runs_ahead_ && !confirm_and_receive()) {
    return progress;
  }
  // Nobody waits for the next post yet, or not for long, so its lines are taken back early.
  if (const size_t bytes = call_->block_bytes(); runs_ahead_ && bytes > Post::kNoteBytes)
    prefetch_to_write(payload(rank_, turn_ + 1, bytes), std::min(bytes, kPrefetchBytes));
  prefetch_to_write(&post_of(rank_, turn_ + 1));
  membership_.doorbells.ring_all();
  return Progress::done;
}

std::vector<int> ShortBroadcasts::awaited() const {
  std::vector<int> ranks;
  for (int from = 0; from < size_; ++from) {
    if (!has_posted(from)) ranks.push_back(from);
  }
  return ranks;
}

}  // namespace unisono::impl
