// A process group's communicator: how its ranks meet, and who hears of its failure.
#pragma once

#include <map>
#include <mutex>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <unisono/unisono.hpp>

namespace unisono::pytorch {

using Milliseconds = std::chrono::milliseconds;
using StorePointer = c10::intrusive_ptr<c10d::Store>;

inline void throw_if_failed(unisono_status status) {
  if (status == UNISONO_OK) return;
  std::string message = unisono_last_error();
  TORCH_CHECK_VALUE(status != UNISONO_INVALID_ARGUMENT, message);
  // PyTorch always gives a timeout, so the setting has no effect here.
  constexpr std::string_view kAdvice = "raise UNISONO_TIMEOUT";
  if (const size_t start = message.find(kAdvice); start != std::string::npos)
    message.replace(start, kAdvice.size(), "give a longer timeout to the call, init_process_group or new_group");
  C10_THROW_ERROR(DistBackendError, message);
}

inline StorePointer part_of(const StorePointer& store, const std::string& prefix) {
  return c10::make_intrusive<c10d::PrefixStore>(prefix, store);
}

inline Communicator meet_over(c10d::Store& store, int rank, int size, Milliseconds timeout, const std::string& name,
                              bool stops_streams) {
  const std::string title = "process group " + name;
  unisono_comm_options options{
      .size = sizeof options, .name = title.c_str(), .rank = rank, .rank_count = size, .context = &store};
  options.store_set = [](const char* key, const void* value, size_t bytes, void* given) {
    const auto* const begin = static_cast<const uint8_t*>(value);
    static_cast<c10d::Store*>(given)->set(key, std::vector(begin, begin + bytes));
    return 0;
  };
  options.store_get = [](const char* key, void* value, size_t* bytes, void* given) {
    c10d::Store& from = *static_cast<c10d::Store*>(given);
    const std::vector<uint8_t> found = from.check({key}) ? from.get(key) : std::vector<uint8_t>();
    std::copy_n(found.begin(), std::min(std::exchange(*bytes, found.size()), found.size()),
                static_cast<uint8_t*>(value));
    return 0;
  };
  options.timeout = Seconds(timeout).count();
  options.enqueue_ahead = 1;
  options.stops_streams = int{stops_streams};
  unisono_comm* comm = nullptr;
  throw_if_failed(unisono_comm_create(&options, &comm));
  return Communicator::adopt(comm);
}

// A hook may need the GIL, so none is run or released under the lock.
class AbortHooks {
 public:
  using Hook = std::function<void()>;

  // An empty hook removes the one that has this id.
  void set(int64_t id, Hook hook) {
    std::shared_ptr<Hook> other = hook ? std::make_shared<Hook>(std::move(hook)) : nullptr;
    const std::scoped_lock lock(mutex_);
    hooks_[id].swap(other);
    if (!hooks_[id]) hooks_.erase(id);
  }

  void run() {
    std::unique_lock lock(mutex_);
    const auto hooks = hooks_;
    lock.unlock();
    for (const auto& [id, hook] : hooks) {
      try {
        (*hook)();
      } catch (const std::exception& error) {
        TORCH_WARN("unisono: abort hook ", id, " failed: ", error.what());
      }
    }
  }

 private:
  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Hook>> hooks_;
};

// Runs its group's abort hooks once, when a call first finds that it has failed.
class WatchedCommunicator : public Communicator {
 public:
  WatchedCommunicator(Communicator comm, Milliseconds own_timeout, std::shared_ptr<AbortHooks> hooks)
      : Communicator(std::move(comm)), timeout(own_timeout), hooks_(std::move(hooks)) {}

  // Returns once they have run, also if another thread runs them.
  void run_hooks() {
    const std::scoped_lock lock(mutex_);
    if (const auto hooks = std::exchange(hooks_, nullptr)) hooks->run();
  }

  // For a caller that may hold the GIL, and so must not wait for another thread's hook.
  void run_hooks_unless_running() {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) run_hooks();
  }

  // The group is leaving on purpose, so what fails from now on is no news.
  void forget_hooks() {
    const std::scoped_lock lock(mutex_);
    hooks_.reset();
  }

  [[nodiscard]] bool has_failed() const { return unisono_comm_check(get()) != UNISONO_OK; }

  // Synchronizing would not return after a failure, since the stream is held until this thread has learnt of it.
  void wait_for(const c10::Stream& stream) const {
    for (const auto start = std::chrono::steady_clock::now(); !stream.query();) {
      throw_if_failed(unisono_comm_check(get()));
      std::this_thread::sleep_for(std::min<Seconds>((std::chrono::steady_clock::now() - start) / 32, Milliseconds(1)));
    }
  }

  template <class Action>
  auto watch(const Action& action) {
    try {
      return action();
    } catch (const c10::DistBackendError&) {
      if (has_failed()) run_hooks();
      throw;
    }
  }

  Milliseconds timeout;

 private:
  std::recursive_mutex mutex_;  // A hook may call the group.
  std::shared_ptr<AbortHooks> hooks_;
};

}  // namespace unisono::pytorch
