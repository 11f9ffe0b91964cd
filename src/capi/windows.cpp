#include "capi/blocking.h"
#include "capi/drop_ins.h"
#include "windows/one_sided_window.h"

using namespace unisono::impl;

namespace {

constexpr const char* kWindowCalls = "the calls of a window";

OneSidedWindow& window_of(unisono_window* window) {
  return required(reinterpret_cast<OneSidedWindow*>(window), "the window");
}

}  // namespace

unisono_status unisono_window_create(unisono_comm* comm, void* memory, size_t count, unisono_type type,
                                     const unisono_options* options, unisono_window** window) {
  return guarded(__func__, [&] {
    required(window, "the place for the window") = nullptr;
    Communicator& parent = communicator_of(comm);
    const Scheduler::Stay stay = parent.stay();
    const BlockingOptions own = read_blocking_options(options, kWindowCalls, parent.settings().timeout);
    parent.check();
    *window = reinterpret_cast<unisono_window*>(
        new OneSidedWindow(parent, static_cast<std::byte*>(memory), count, type, own));
  });
}

unisono_status unisono_window_put(unisono_window* window, const void* data, size_t count, unisono_type type, int peer,
                                  size_t offset, const unisono_options* options) {
  return guarded(__func__, [&] {
    window_of(window).put({static_cast<std::byte*>(const_cast<void*>(data)), count, type, peer, offset},
                          read_blocking_options(options, kWindowCalls));
  });
}

unisono_status unisono_window_get(unisono_window* window, void* out, size_t count, unisono_type type, int peer,
                                  size_t offset, const unisono_options* options) {
  return guarded(__func__, [&] {
    window_of(window).get({static_cast<std::byte*>(out), count, type, peer, offset},
                          read_blocking_options(options, kWindowCalls));
  });
}

unisono_status unisono_window_signal(unisono_window* window, int peer, const unisono_options* options) {
  return guarded(__func__, [&] { window_of(window).signal(peer, read_blocking_options(options, kWindowCalls)); });
}

unisono_status unisono_window_wait(unisono_window* window, int peer, const unisono_options* options) {
  return guarded(__func__, [&] { window_of(window).wait(peer, read_blocking_options(options, kWindowCalls)); });
}

unisono_status unisono_window_peer(unisono_window* window, int peer, void** memory, size_t* count) {
  return guarded(__func__, [&] {
    const WindowPeer& found = window_of(window).peer(peer);
    if (memory != nullptr) *memory = found.mapped;
    if (count != nullptr) *count = found.count;
  });
}

unisono_status unisono_window_memory(unisono_window* window, int peer, unisono_memory* where) {
  return guarded(__func__, [&] {
    required(where, "the place for the result") =
        window_of(window).peer(peer).is_on_gpu ? UNISONO_MEMORY_CUDA : UNISONO_MEMORY_HOST;
  });
}

unisono_status unisono_window_destroy(unisono_window* window) {
  return guarded(__func__, [&] {
    if (window == nullptr) return;
    if (in_callback()) fail(UNISONO_INVALID_ARGUMENT, "a callback must not destroy a window");
    OneSidedWindow::destroy(std::unique_ptr<OneSidedWindow>(&window_of(window)));
  });
}

unisono_status unisono_private_leave_window(unisono_window* window) {
  return guarded(__func__, [&] { window_of(window).leave_at_exit(); });
}

unisono_status unisono_private_finish_window(unisono_window* window) {
  return guarded(__func__, [&] { window_of(window).finish_streams(); });
}
