#pragma once

#include <deque>

#include "engine/queue.h"

namespace unisono::impl {

// Collectives run one after the other, in the order in which they were made.
class CollectiveQueue final : public Queue {
 public:
  explicit CollectiveQueue(const Health& health) : health_(health) {}

  // Also for a blocking call, which needs no place in an empty queue.
  Progress begin(Call& call, Path& path) {
    call.number = ++calls_;
    // The record for other ranks is written last, while they read what this one has just sent.
    struct Recorder {
      ~Recorder() { health.begin(call); }
      const Health& health;
      const Call& call;
    } const recorder{health_, call};
    path.start(call);
    return path.advance();
  }

  void end(const Call& call) { finished_.store(call.number, std::memory_order_relaxed); }
  [[nodiscard]] uint64_t finished() const { return finished_; }

  void add(Operation& operation) override {
    waiting_.push_back(&operation);
    last_added_ = operation.request;
  }
  [[nodiscard]] const Request* last_added() const { return last_added_; }

  bool advance(Operations& finished) override {
    Operation& first = *waiting_.front();
    const bool is_new = !begun_;
    if (is_new) {
      health_.throw_if_failed();
      begun_ = true;
    }
    const Progress progress = is_new ? begin(first.call, *first.path) : first.path->advance();
    if (progress == Progress::done) {
      end(first.call);
      finished.push_back(&first);
      waiting_.pop_front();
      begun_ = false;
    }
    return is_new || progress != Progress::stuck;
  }

  std::optional<Error> examine(Watchdog& watchdog, Seconds stalled) override {
    return watchdog.examine(current_call(), waiting_.front()->path->awaited(), stalled);
  }

  [[nodiscard]] const Call& current_call() const override { return waiting_.front()->call; }

  void abandon(Operations& dropped) override {
    if (std::exchange(begun_, false)) waiting_.front()->path->abandon();
    dropped.insert(dropped.end(), waiting_.begin(), waiting_.end());
    waiting_.clear();
  }

 private:
  const Health& health_;
  std::deque<Operation*> waiting_;
  std::atomic<const Request*> last_added_ = nullptr;
  bool begun_ = false;
  uint64_t calls_ = 0;
  std::atomic<uint64_t> finished_ = 0;
};

}  // namespace unisono::impl
