#pragma once

#include "engine/backoff.h"
#include "engine/queue.h"

namespace unisono::impl {

// Collectives run one after the other, in the order in which they were made.
class CollectiveQueue final : public Queue {
 public:
  explicit CollectiveQueue(const Membership& membership) : membership_(membership) {}

  // Also for a blocking call, which needs no place in an empty queue.
  [[gnu::always_inline]] Progress begin(Call& call, Path& path, Route& taken) {
    call.number = ++calls_;
    call.stamp = number_in(calls_) | digest_;
    // The record for other ranks is written last, while they read what this one has just sent.
    struct Recorder {
      ~Recorder() { history.record(call.number, call.announced()); }
      CallHistory& history;
      const Call& call;
    } const recorder{membership_.local.own().history, call};
    if (is_unconfirmed(call.collective)) fold_into_digest(call);
    path.start(call, taken);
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
    if (waiting_.empty()) return false;
    Operation& first = *waiting_.front();
    const bool is_new = !begun_;
    if (is_new) {
      membership_.failure.throw_if_set();
      begun_ = true;
      taken_ = first.route;
    }
    const Progress progress = is_new ? begin(first.call, *first.path, taken_) : first.path->advance();
    if (!is_new && progress == Progress::stuck) return false;
    stalled_.reset();
    note_progress(*first.request);
    if (progress == Progress::done) {
      end(first.call);
      finished.push_back(&first);
      waiting_.pop_front();
      begun_ = false;
    }
    return true;
  }

  void examine(Watchdog& watchdog, Operations& finished) override {
    if (!begun_) return;
    if (!stalled_) stalled_.emplace();
    const std::optional<Error> verdict =
        watchdog.examine(current_call(), waiting_.front()->path->awaited(), stalled_->elapsed());
    if (verdict && !advance(finished)) throw Error(*verdict);
  }

  [[nodiscard]] Seconds longest_nap(Seconds stalled) const override { return nap_after(stalled); }
  [[nodiscard]] bool has_chores() const override { return false; }
  [[nodiscard]] const Call& current_call() const override { return waiting_.front()->call; }

  bool abandon(Operations& dropped) override {
    if (begun_ && !waiting_.front()->path->abandon()) return false;
    begun_ = false;
    dropped.insert(dropped.end(), waiting_.begin(), waiting_.end());
    waiting_.clear();
    return true;
  }

 private:
  // Ranks that differed in such a call differ in every later stamp. The factor is odd and the root fits, so one
  // difference never cancels out.
  [[gnu::noinline]] void fold_into_digest(const Call& call) {
    constexpr uint64_t kDigests = uint64_t{1} << (63 - kStampNumberBits);
    const uint64_t code = 2 * uint64_t(call.root) + uint64_t{call.collective == Collective::fan_in};
    digest_ = ((digest_ >> kStampNumberBits) * 12345 + code + 1) % kDigests << kStampNumberBits;
  }

  const Membership& membership_;
  std::list<Operation*> waiting_;
  std::atomic<const Request*> last_added_ = nullptr;
  bool begun_ = false;
  Route taken_;
  std::optional<Stopwatch> stalled_;
  uint64_t calls_ = 0;
  Stamp digest_ = 0;
  std::atomic<uint64_t> finished_ = 0;
};

}  // namespace unisono::impl
