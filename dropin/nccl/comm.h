#pragma once

#include <future>
#include <map>
#include <mutex>

#include "base/per_thread.h"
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

using OpenWindow = std::shared_ptr<unisono_window>;

// What an ncclComm_t points to. A call holds a reference, since another thread may abort the communicator meanwhile.
class Comm {
 public:
  static constexpr uint64_t kMagic = 0x6f6e6f73696e75;

  struct Scaling {
    unisono_type type;
    std::array<std::byte, 8> factor;
    const void* factor_on_device;
  };

  struct Windows {
    struct Registered {
      OpenWindow window;
      void* buffer;
    };

    std::map<void*, Registered> registered;  // By ncclWindow_t.
    OpenWindow signals;                      // It closes first, since its waits are for puts into the others.
  };

  // Calls keep the one that they began with, so a change makes a new one.
  [[nodiscard]] std::shared_ptr<const Windows> windows() const {
    const std::scoped_lock lock(mutex_);
    return windows_;
  }
  template <class Change>
  void change_windows(const Change& change) {
    const std::scoped_lock lock(mutex_);
    const auto changed = std::make_shared<Windows>(*windows_);
    change(*changed);
    windows_ = changed;
  }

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
    std::unique_lock lock(mutex_);
    const std::shared_future<void> resumption = resumption_;
    lock.unlock();
    if (resumption.valid()) resumption.get();
    return native();
  }
  void resume_with(std::shared_future<void> resumption) {
    const std::scoped_lock lock(mutex_);
    std::swap(resumption_, resumption);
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
  std::vector<std::shared_ptr<std::byte>> kept_for_graphs;

 private:
  mutable std::mutex mutex_;
  Native native_;
  std::shared_ptr<const Windows> windows_ = std::make_shared<Windows>();
  std::shared_future<void> resumption_;
};

inline bool is_foreign(const Comm* comm) { return comm != nullptr && comm->magic != Comm::kMagic; }

inline std::shared_ptr<Comm> hold(Comm* comm) {
  if (is_foreign(comm)) refuse("the communicator is not one of this library's");
  return required(comm, "the communicator").self;
}

unisono_type type_for(int nccl_type);
size_t bytes_of(size_t count, unisono_type type);
// Returns where the stream, which is under capture, puts the products.
const void* premultiply(Comm& comm, const Comm::Scaling& scaling, const void* in, size_t count, void* stream);
// To NCCL, null is the default stream. In a program without CUDA, the call blocks.
inline void* stream_for(void* given) {
  return given == nullptr && cuda::current_context() != nullptr ? std::bit_cast<void*>(uintptr_t{1}) : given;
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
  std::vector<std::function<void()>> starts;   // These run at its end, and wait for no other rank's call.
  std::vector<std::function<void()>> set_ups;  // Then these. Each waits for something that is under way.
  std::map<const Comm*, std::shared_ptr<std::shared_future<void>>> registrations;  // The latest of each.
  std::exception_ptr failure;
};
inline Group& group() { return impl::per_thread<Group>(); }

}  // namespace unisono::dropin
