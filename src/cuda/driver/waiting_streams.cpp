#include "cuda/driver/waiting_streams.h"

#include <algorithm>
#include <mutex>

namespace unisono::impl {
namespace {

struct AllWaitingStreams {
  bool has_any() {
    const std::scoped_lock lock(mutex);
    return std::ranges::any_of(questions, [](const auto& question) { return question(); });
  }

  std::shared_mutex freeing;
  std::mutex mutex;
  std::list<std::function<bool()>> questions;
};

AllWaitingStreams& all_waiting_streams() {
  static auto& all = *new AllWaitingStreams;
  return all;
}

}  // namespace

WaitingStreams::WaitingStreams(std::function<bool()> has_any) {
  AllWaitingStreams& all = all_waiting_streams();
  const std::scoped_lock lock(all.mutex);
  place_ = all.questions.insert(all.questions.end(), std::move(has_any));
}

WaitingStreams::~WaitingStreams() {
  AllWaitingStreams& all = all_waiting_streams();
  const std::scoped_lock lock(all.mutex);
  all.questions.erase(place_);
}

std::shared_lock<std::shared_mutex> WaitingStreams::hold_off_freeing() {
  return std::shared_lock(all_waiting_streams().freeing);
}

void WaitingStreams::if_there_are_none(const std::function<void()>& free) {
  AllWaitingStreams& all = all_waiting_streams();
  if (all.has_any()) return;
  const std::unique_lock lock(all.freeing, std::try_to_lock);
  if (lock && !all.has_any()) free();
}

}  // namespace unisono::impl
