#pragma once

#include "engine/backoff.h"
#include "engine/queue.h"

namespace unisono::impl {

// Collectives run one after the other, in the order in which they were made.
class CollectiveQueue final : public Queue {
 public:
  explicit CollectiveQueue(const Membership& membership) : membership_(membership) {}

  Remainder*& remainder() { return after_remainder_.remainder; }
  // What to begin and advance in place of `path`.
  Path& entry_to(Path& path) {
    if (after_remainder_.remainder == nullptr) [[likely]]
      return path;
    after_remainder_.path = &path;
    return after_remainder_;
  }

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
    waiting_.push_back(operation);
    last_added_ = operation.request;
  }
  [[nodiscard]] const Request* last_added() const { return last_added_; }

  // For the first call, or for one that is to be added to an empty queue unless this ends it.
  [[gnu::always_inline]] Progress step(Operation& first) {
    const bool is_new = !begun_;
    if (is_new) {
      membership_.failure.throw_if_set();
      begun_ = true;
      taken_ = first.route;
      path_ = &entry_to(*first.path);
    }
    const Progress progress = is_new ? begin(first.call, *path_, taken_) : path_->advance();
    if (!is_new && progress == Progress::stuck) return progress;
    stalled_.reset();
    note_progress(*first.request);
    if (progress != Progress::done) return Progress::moved;
    end(first.call);
    begun_ = false;
    return progress;
  }

  bool advance(Operations& finished) override {
    const Progress progress = waiting_.empty() ? Progress::stuck : step(waiting_.front());
    if (progress == Progress::done) finished.push_back(waiting_.pop_front());
    return progress != Progress::stuck;
  }

  void examine(Watchdog& watchdog, Operations& finished) override {
    if (!begun_) return;
    if (!stalled_) stalled_.emplace();
    const std::optional<Error> verdict = watchdog.examine(current_call(), path_->awaited(), stalled_->elapsed());
    if (verdict && !advance(finished)) throw Error(*verdict);
  }

  [[nodiscard]] Seconds longest_nap(Seconds stalled) const override { return nap_after(stalled); }
  [[nodiscard]] bool has_chores() const override { return false; }
  [[nodiscard]] const Call& current_call() const override { return waiting_.front().call; }

  bool abandon(Operations& dropped) override {
    if (begun_ && !path_->abandon()) return false;
    begun_ = false;
    while (!waiting_.empty()) dropped.push_back(waiting_.pop_front());
    return true;
  }

 private:
  // Starts a call on its path once the remainder of the last is done.
  struct AfterRemainder final : Path {
    void start(const Call& next, Route& route) override {
      call = &next;
      taken = &route;
      has_started = false;
    }
    Progress advance() override {
      if (has_started) return path->advance();
      if (!remainder->finish()) return Progress::stuck;
      remainder = nullptr;
      has_started = true;
      path->start(*call, *taken);
      return path->advance() == Progress::done ? Progress::done : Progress::moved;
    }
    [[nodiscard]] std::vector<int> awaited() const override {
      return has_started ? path->awaited() : remainder->awaited();
    }
    bool abandon() noexcept override { return !has_started || path->abandon(); }

    Remainder* remainder = nullptr;
    Path* path = nullptr;
    const Call* call = nullptr;
    Route* taken = nullptr;
    bool has_started = false;
  };

  // Ranks that differed in such a call differ in every later stamp. The factor is odd and the root fits, so one
  // difference never cancels out.
  [[gnu::noinline]] void fold_into_digest(const Call& call) {
    constexpr uint64_t kDigests = uint64_t{1} << (62 - kStampNumberBits);
    const uint64_t code = 2 * uint64_t(call.root) + uint64_t{call.collective == Collective::fan_in};
    digest_ = ((digest_ >> kStampNumberBits) * 12345 + code + 1) % kDigests << kStampNumberBits;
  }

  const Membership& membership_;
  Operations waiting_;
  std::atomic<const Request*> last_added_ = nullptr;
  bool begun_ = false;
  Path* path_ = nullptr;
  AfterRemainder after_remainder_;
  Route taken_;
  std::optional<Stopwatch> stalled_;
  uint64_t calls_ = 0;
  Stamp digest_ = 0;
  std::atomic<uint64_t> finished_ = 0;
};

}  // namespace unisono::impl
