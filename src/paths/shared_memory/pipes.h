#pragma once

#include "paths/shared_memory/local_call.h"
#include "paths/shared_memory/peer_heaps.h"

namespace unisono::impl {

// Gather, scatter and their v-forms on one host. All ranks take one step together, and from there each block is a
// matter between its member and the root, so nobody waits for a third rank's data.
//
// A short block is in the sender's outbox when that posts. A longer one runs through a pipe: a ring in that outbox,
// with a count of bytes at each end. The longest are copied straight to or from the root's buffer by the members, side
// by side. The sender proposes that, and a member that cannot do it falls back on the pipe from where it has got to.
class Pipes final : public Path {
 public:
  explicit Pipes(LocalCall& local) : local_(local), lockstep_(local.lockstep), heaps_(local.membership) {}

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override;

 private:
  // One end's view of a pipe.
  struct Pipe {
    std::span<std::byte> ring;
    std::byte* block;
    size_t bytes;
    std::atomic<size_t>& moved;
    int other_end;
  };

  [[nodiscard]] const BlockMap& blocks() const { return gathers_ ? local_.out : local_.in; }
  [[nodiscard]] int place_of(int member) const { return place_among_others(member, root_); }
  [[nodiscard]] const BufferKeys& root_keys() const;
  [[nodiscard]] bool is_short(size_t bytes) const;
  [[nodiscard]] bool is_worth_the_kernel(int member, size_t bytes) const;
  [[nodiscard]] bool is_scattered_directly(int member, size_t bytes) const;
  [[nodiscard]] std::span<std::byte> ring_of(int member, size_t bytes) const;
  [[nodiscard]] Pipe pipe_of(int member) const;

  void post_as_root();
  void post_as_member();
  bool confirm();
  [[nodiscard]] bool fill(const Pipe& pipe, size_t taken) const;
  [[nodiscard]] bool empty(const Pipe& pipe, size_t filled) const;
  void publish(const Pipe& pipe, size_t moved) const;

  Progress advance_root();
  void take_short_blocks();
  bool serve(int member, bool& moved) const;
  bool copy_own_block();

  Progress advance_member();
  bool copy_directly(const Pipe& pipe, Span part);
  Progress advance_directly(const Pipe& pipe);

  LocalCall& local_;
  Lockstep& lockstep_;
  PeerHeaps heaps_;
  int root_ = 0;
  bool gathers_ = false;
  bool varies_ = false;
  bool may_leave_ = false;
  bool is_confirmed_ = false;
  size_t longest_ = 0;       // Of the root's blocks, once this rank knows it.
  size_t own_copied_ = 0;    // Of the root's own block.
  std::vector<int> served_;  // The members whose long blocks the root still attends to.
  std::optional<Stopwatch> since_failure_;
};

}  // namespace unisono::impl
