// Windows, puts and signals. NCCL's signals belong to the communicator, so they have an empty window of their own.

#include <algorithm>

#include "capi/drop_ins.h"
#include "nccl/comm.h"

namespace unisono::dropin {
namespace {

struct AwaitedSignals {
  int count;
  int peer;
  int index;
  int context;
};

OpenWindow open_window(const Comm& comm, void* buffer, size_t bytes) {
  const cuda::Scope scope(comm.context);
  const unisono_options options{.size = sizeof options, .stream = stream_for(nullptr)};
  unisono_window* window = nullptr;
  check(unisono_window_create(comm.active().get(), buffer, bytes, UNISONO_UINT8, &options, &window));
  return {window, unisono_window_destroy};
}

void* add_window(Comm& comm, void* buffer, size_t bytes) {
  const OpenWindow signals = comm.windows()->signals;
  const OpenWindow first = signals ? signals : open_window(comm, nullptr, 0);
  const OpenWindow window = open_window(comm, buffer, bytes);
  comm.change_windows([&](Comm::Windows& all) {
    all.signals = first;
    all.registered[window.get()] = {window, buffer};
  });
  return window.get();
}

const Comm::Windows::Registered& find_window(const Comm::Windows& all, void* handle) {
  const auto found = all.registered.find(handle);
  if (found == all.registered.end()) refuse("the window is not one of this communicator's");
  return found->second;
}

bool is_mapped(const OpenWindow& window, int peer) {
  void* memory = nullptr;
  size_t bytes = 0;
  check(unisono_window_peer(window.get(), peer, &memory, &bytes));
  return memory != nullptr || bytes == 0;
}

void require_plain_signal(int index, int context, unsigned flags = 0) {
  if (index != 0 || context != 0) refuse("Unisono has only signal index 0 and context 0", UNISONO_UNSUPPORTED);
  if (flags != 0) refuse("the flags of a signal must be 0");
}

// In a group, it goes on `due`, and so runs at the end.
template <class Action>
void act(Comm* comm, void* stream, std::vector<std::function<void()>>& due, Action action) {
  const std::shared_ptr<Comm> held = hold(comm);
  const std::shared_ptr windows = held->windows();
  if (!windows->signals) refuse("signals need a window; call ncclCommWindowRegister first", UNISONO_UNSUPPORTED);
  const auto run = [=] {
    const cuda::Scope scope(held->context);
    action(*windows, unisono_options{.size = sizeof(unisono_options), .stream = stream_for(stream)});
  };
  unisono_group_depth() != 0 ? void(due.emplace_back(run)) : run();
}

}  // namespace

// Each runs on a thread, so that one can do it for several ranks in a group. A communicator's follow each other.
NCCL_FUNCTION(Result, ncclCommWindowRegister, Comm* comm, void* buffer, size_t bytes, void** window, int flags) {
  FORWARD_IF_FOREIGN(comm, ncclCommWindowRegister, comm, buffer, bytes, window, flags)
  return guarded([&] {
    const std::shared_ptr<Comm> held = hold(comm);
    required(window, "the place for the window") = nullptr;
    if (unisono_group_depth() == 0) return void(*window = add_window(*held, buffer, bytes));
    const auto done = std::make_shared<std::shared_future<void>>();
    group().starts.emplace_back([=, earlier = std::exchange(group().registrations[comm], done)] {
      *done = std::async(std::launch::async, [=] {
        if (earlier) earlier->get();
        *window = add_window(*held, buffer, bytes);
      });
    });
    group().set_ups.emplace_back([done] { done->get(); });
  });
}

// The stream may still wait for a put into it.
NCCL_FUNCTION(Result, ncclCommWindowDeregister, Comm* comm, void* window) {
  FORWARD_IF_FOREIGN(comm, ncclCommWindowDeregister, comm, window)
  return guarded([&] {
    const std::shared_ptr<Comm> held = hold(comm);
    if (window == nullptr) return;
    const auto close = [held, last = find_window(*held->windows(), window).window] {
      check(unisono_private_finish_window(held->windows()->signals.get()));
      held->change_windows([&](Comm::Windows& all) { all.registered.erase(last.get()); });
    };
    unisono_group_depth() != 0 ? void(group().set_ups.emplace_back(close)) : close();
  });
}

NCCL_FUNCTION(Result, ncclWinGetUserPtr, Comm* comm, void* window, void** buffer) {
  return guarded(
      [&] { required(buffer, "the place for the pointer") = find_window(*hold(comm)->windows(), window).buffer; });
}

NCCL_FUNCTION(Result, ncclPutSignal, const void* data, size_t count, int type, int peer, void* window, size_t offset,
              int index, int context, unsigned flags, Comm* comm, void* stream) {
  return guarded([&] {
    require_plain_signal(index, context, flags);
    const size_t bytes = bytes_of(count, type_for(type));
    act(comm, stream, group().starts, [=](const Comm::Windows& all, const unisono_options& options) {
      const OpenWindow& target = find_window(all, window).window;
      check(unisono_window_put(target.get(), data, bytes, UNISONO_UINT8, peer, offset, &options));
      // The signal takes another way, and must not overtake the data.
      if (!is_mapped(target, peer))
        check(unisono_window_get(target.get(), nullptr, 0, UNISONO_UINT8, peer, 0, &options));
      check(unisono_window_signal(all.signals.get(), peer, &options));
    });
  });
}

NCCL_FUNCTION(Result, ncclSignal, int peer, int index, int context, unsigned flags, Comm* comm, void* stream) {
  return guarded([&] {
    require_plain_signal(index, context, flags);
    act(comm, stream, group().starts, [=](const Comm::Windows& all, const unisono_options& options) {
      check(unisono_window_signal(all.signals.get(), peer, &options));
    });
  });
}

NCCL_FUNCTION(Result, ncclWaitSignal, int count, const AwaitedSignals* list, Comm* comm, void* stream) {
  return guarded([&] {
    if (count < 0) refuse("the number of descriptors is negative");
    for (const AwaitedSignals one : std::span(count != 0 ? &required(list, "the list of signals") : nullptr, count)) {
      require_plain_signal(one.index, one.context);
      if (one.count < 0) refuse("the number of signals is negative");
      act(comm, stream, group().set_ups, [=](const Comm::Windows& all, unisono_options options) {
        // This process's own copies bring such a peer's data, and could be stuck behind a stream that waits.
        const auto is_served = [&](const auto& known) { return !is_mapped(known.second.window, one.peer); };
        if (std::ranges::any_of(all.registered, is_served)) options.stream = nullptr;
        for (int taken = 0; taken < one.count; ++taken)
          check(unisono_window_wait(all.signals.get(), one.peer, &options));
      });
    }
  });
}

}  // namespace unisono::dropin
