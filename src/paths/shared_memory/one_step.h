#pragma once

#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// Short calls on one host. Every rank posts its whole input, and takes what it needs from the others'. Their time is
// mostly that of the instructions, so this path does what it can while the posts travel.
class OneStep final : public Path {
 public:
  explicit OneStep(LocalCall& local) : local_(local), lockstep_(local.lockstep) {}

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override { return lockstep_.missing(); }
  bool abandon() noexcept override { return true; }

 private:
  void post_input(const Call& call);
  void post_plain(const Call& call);
  void post_own_block_of_many(const Call& call);
  void post_blocks_packed(const Call& call);
  void watch_outbox_of_other() const;
  void deliver() const;
  void deliver_from_outboxes() const;

  LocalCall& local_;
  Lockstep& lockstep_;
  const Call* call_ = nullptr;
  size_t block_ = 0;  // Bytes that this rank takes from each other, where those are equal.
  size_t posted_bytes_ = 0;
  size_t source_count_ = 0;  // How many ranks it takes from, counted from rank 0.
  bool leaves_ = false;
};

}  // namespace unisono::impl
