#pragma once

#include <future>
#include <map>
#include <mutex>

#include "cuda.h"
#include "nccl/abi.h"

namespace unisono::dropin {

// A share in a communicator, which may still be in set-up.
class Native {
 public:
  Native() = default;
  explicit Native(std::future<Communicator> made) : made_(std::move(made)) {}
  explicit Native(Communicator made) {
    std::promise<Communicator> ready;
    ready.set_value(std::move(made));
    made_ = ready.get_future();
  }

  [[nodiscard]] bool is_ready() const { return made_.wait_for(Seconds(0)) == std::future_status::ready; }
  // Both wait for set-up, and throw its failure. The future's communicator is const only because the future is shared.
  [[nodiscard]] unisono_comm* get() const { return made_.get().get(); }
  Communicator& operator*() const { return *operator->(); }
  Communicator* operator->() const { return const_cast<Communicator*>(&made_.get()); }

 private:
  std::shared_future<Communicator> made_;
};

// What an ncclComm_t points to. A call holds a reference, since another thread may abort the communicator meanwhile.
class Comm {
 public:
  static constexpr uint64_t kMagic = 0x6f6e6f73696e75;

  struct Scaling {
    unisono_type type;
    std::array<std::byte, 8> factor;
    const void* factor_on_device;
  };

  // Suspending replaces it, perhaps while a watchdog's thread asks for errors.
  [[nodiscard]] Native native() const {
    const std::scoped_lock lock(mutex_);
    return native_;
  }
  Native replace(Native next) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(native_, std::move(next));
  }
  [[nodiscard]] Native active() const {
    if (is_suspended) refuse("the communicator is suspended; call ncclCommResume first", UNISONO_UNSUPPORTED);
    return native();
  }

  uint64_t magic = kMagic;
  std::shared_ptr<Comm> self;
  std::string name;
  void* context = nullptr;
  int device = 0;
  bool blocking = true;
  std::atomic<bool> is_suspended = false;
  std::atomic<bool> is_in_graphs = false;
  std::map<int, Scaling> scalings;  // By ncclRedOp_t.

 private:
  mutable std::mutex mutex_;
  Native native_;
};

inline bool is_foreign(const Comm* comm) { return comm != nullptr && comm->magic != Comm::kMagic; }

inline std::shared_ptr<Comm> hold(Comm* comm) {
  if (is_foreign(comm)) refuse("the communicator is not one of this library's");
  return required(comm, "the communicator").self;
}

// Collective. As in NCCL, it is part of set-up, so that not even the first call waits for a peer.
void join_gpus(Communicator& communicator, void* context);

// NCCL's programs may exit without destroying a communicator, and their peers must not take that for a death.
void leave_at_exit(const std::shared_ptr<Comm>& comm);

// If the program has loaded the real NCCL too, its calls to its own functions arrive here, with its own communicators.
void* find_in_real_nccl(const char* name);

#define FORWARD_IF_LOADED(name, ...)                   \
  if (void* const function = find_in_real_nccl(#name)) \
    return reinterpret_cast<decltype(&(name))>(function)(__VA_ARGS__);

#define FORWARD_IF_FOREIGN(comm, name, ...)                                                      \
  if (is_foreign(comm)) {                                                                        \
    static auto* const function = reinterpret_cast<decltype(&(name))>(find_in_real_nccl(#name)); \
    if (function != nullptr) return function(__VA_ARGS__);                                       \
  }

// This thread's open group.
struct Group {
  std::vector<std::shared_ptr<Comm>> used;
  std::vector<std::function<void()>> set_ups;  // Each waits for one that is under way.
  std::exception_ptr failure;
};
inline thread_local Group group;

}  // namespace unisono::dropin
