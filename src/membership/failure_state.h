#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/bytes.h"
#include "base/text.h"

namespace unisono::impl {

// A communicator's first failure, which ends it for all ranks of the host. Any thread may use it.
class FailureState {
 public:
  // In shared memory, one for each local rank, which alone writes it.
  struct Report {
    std::atomic<bool> is_claimed;
    unisono_status status;
    FixedText<3 * kKiB> text;
  };

  // `first` is in shared memory too. `spread` tells whoever sleeps.
  FailureState(std::atomic<int>& first, Report* reports, int local_rank, std::function<void()> spread)
      : first_(first), reports_(reports), local_rank_(local_rank), spread_(std::move(spread)) {}

  [[nodiscard]] bool is_set() const { return first_.load() != 0; }
  void throw_if_set() const {
    if (is_set()) throw error();
  }
  [[nodiscard]] Error error() const {
    const Report& report = reports_[first_.load() - 1];
    return {report.status, std::string(report.text.view())};
  }

  // Only the first is kept. Its text is complete before it is published, so a rank that dies halfway leaves no
  // half-written failure.
  void report(const Error& error) const {
    if (is_set()) return;
    Report& own = reports_[local_rank_];
    if (own.is_claimed.exchange(true)) {
      while (!is_set()) std::this_thread::yield();  // Another thread of this rank is a few instructions from the end.
      return;
    }
    own.status = error.status();
    own.text = decltype(own.text)(error.what());
    int none = 0;
    first_.compare_exchange_strong(none, local_rank_ + 1);
    spread_();
  }

 private:
  std::atomic<int>& first_;  // The reporter's local rank plus one, so that zero is none.
  Report* reports_;
  int local_rank_;
  std::function<void()> spread_;
};

}  // namespace unisono::impl
