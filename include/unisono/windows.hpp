// Windows for unisono.hpp. windows.h states the contract.
#pragma once

#include <span>
#include <unisono/calls.hpp>

namespace unisono {

// Communicator::window makes one. It does not own its memory.
// NOLINTBEGIN(readability-make-member-function-const): a call changes the state behind the handle.
template <Element T>
class Window {
 public:
  Window(unisono_comm* comm, std::span<T> memory, const Options& options = {}) {
    unisono_window* window = nullptr;
    const auto create = [&](const unisono_options* native) {
      return unisono_window_create(comm, memory.data(), memory.size(), TypeOf<T>::value, native, &window);
    };
    detail::call(options, &create);
    window_.reset(window);
  }

  // Without options, these take the shortest way into the library.
  void put(std::span<const T> data, int peer, std::size_t offset = 0) {
    check(unisono_window_put(handle(), data.data(), data.size(), TypeOf<T>::value, peer, offset, nullptr));
  }
  void get(std::span<T> out, int peer, std::size_t offset = 0) {
    check(unisono_window_get(handle(), out.data(), out.size(), TypeOf<T>::value, peer, offset, nullptr));
  }
  void signal(int peer) { check(unisono_window_signal(handle(), peer, nullptr)); }
  void wait(int peer) { check(unisono_window_wait(handle(), peer, nullptr)); }

  void put(std::span<const T> data, int peer, std::size_t offset, const Options& options) {
    detail::call(options, unisono_window_put, handle(), data.data(), data.size(), TypeOf<T>::value, peer, offset);
  }
  void get(std::span<T> out, int peer, std::size_t offset, const Options& options) {
    detail::call(options, unisono_window_get, handle(), out.data(), out.size(), TypeOf<T>::value, peer, offset);
  }
  void signal(int peer, const Options& options) { detail::call(options, unisono_window_signal, handle(), peer); }
  void wait(int peer, const Options& options) { detail::call(options, unisono_window_wait, handle(), peer); }

  [[nodiscard]] std::size_t size(int peer) const {
    std::size_t count = 0;
    check(unisono_window_peer(handle(), peer, nullptr, &count));
    return count;
  }

  // The peer's memory, or an empty span if it cannot be mapped.
  [[nodiscard]] std::span<T> map(int peer) const {
    void* memory = nullptr;
    check(unisono_window_peer(handle(), peer, &memory, nullptr));
    return {static_cast<T*>(memory), memory != nullptr ? size(peer) : 0};
  }

  // Destroys it now, and throws what the destructor would drop.
  void close() { check(unisono_window_destroy(window_.release())); }
  [[nodiscard]] unisono_window* handle() const noexcept { return window_.get(); }

 private:
  struct Destroyer {
    void operator()(unisono_window* window) const noexcept { unisono_window_destroy(window); }
  };

  std::unique_ptr<unisono_window, Destroyer> window_;
};
// NOLINTEND(readability-make-member-function-const)

}  // namespace unisono
