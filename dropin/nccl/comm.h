#pragma once

#include <future>
#include <map>

#include "cuda.h"
#include "nccl/abi.h"

namespace unisono::dropin {

// What an ncclComm_t points to. A call holds a reference, since another thread may abort the communicator meanwhile.
struct Comm {
  static constexpr uint64_t kMagic = 0x6f6e6f73696e75;

  struct Scaling {
    unisono_type type;
    std::array<std::byte, 8> factor;
    const void* factor_on_device;
  };

  // Waits for set-up, and throws its failure.
  [[nodiscard]] unisono_comm* native() const { return made.get().get(); }
  [[nodiscard]] bool is_ready() const { return made.wait_for(Seconds(0)) == std::future_status::ready; }

  uint64_t magic = kMagic;
  std::shared_ptr<Comm> self;
  std::shared_future<Communicator> made;
  void* context = nullptr;
  int device = 0;
  bool blocking = true;
  std::map<int, Scaling> scalings;  // By ncclRedOp_t.
};

inline bool is_foreign(const Comm* comm) { return comm != nullptr && comm->magic != Comm::kMagic; }

inline std::shared_ptr<Comm> hold(Comm* comm) {
  if (is_foreign(comm)) refuse("the communicator is not one of this library's");
  return required(comm, "the communicator").self;
}

// If the program has loaded the real NCCL too, its calls to its own functions arrive here, with its own communicators.
template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  void* const library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
  const bool is_real = library != nullptr && dlsym(library, "unisono_nccl_drop_in") == nullptr;
  return is_real ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
}

#define FORWARD_IF_FOREIGN(comm, name, ...)                \
  if (is_foreign(comm)) {                                  \
    static auto* const function = real(name, #name);       \
    if (function != nullptr) return function(__VA_ARGS__); \
  }

// This thread's open group.
struct Group {
  std::vector<std::shared_ptr<Comm>> used;
  std::vector<std::function<void()>> set_ups;  // Each waits for one that is under way.
  std::exception_ptr failure;
};
inline thread_local Group group;

}  // namespace unisono::dropin
