#include "bindings.h"

namespace unisono::python {
namespace {

// Calls and mapped views share in owning it. It is made and dropped with the GIL.
struct OpenWindow {
  explicit OpenWindow(ArrayBuffer own) : memory(std::move(own)) {}
  OpenWindow(const OpenWindow&) = delete;
  OpenWindow& operator=(const OpenWindow&) = delete;
  ~OpenWindow() {
    const nb::gil_scoped_release released;
    unisono_window_destroy(handle);
  }

  ArrayBuffer memory;
  unisono_window* handle = nullptr;
};

class NativeWindow {
 public:
  NativeWindow(const Handle& parent, const ArrayBuffer& memory, double timeout)
      : open_(std::make_shared<OpenWindow>(memory)) {
    take_turn(parent, timeout, [&](unisono_comm* comm, const unisono_options* options) {
      return unisono_window_create(comm, const_cast<void*>(memory.array.data()), memory.count, memory.type, options,
                                   &open_->handle);
    });
  }

  template <auto Function, class... Arguments>
  void call(uintptr_t stream, double timeout, Arguments... arguments) const {
    const std::shared_ptr<OpenWindow> window = share();
    const unisono_options options{.size = sizeof options, .stream = std::bit_cast<void*>(stream), .timeout = timeout};
    without_gil([&] { check(Function(window->handle, arguments..., &options)); });
  }

  template <auto Function>
  void transfer(const ArrayBuffer& data, int peer, size_t offset, uintptr_t stream, double timeout) const {
    call<Function>(stream, timeout, const_cast<void*>(data.array.data()), data.count, data.type, peer, offset);
  }

  [[nodiscard]] size_t size(int peer) const {
    size_t count = 0;
    check(unisono_window_peer(share()->handle, peer, nullptr, &count));
    return count;
  }

  // For GPU memory: its address, its length, and what keeps it.
  [[nodiscard]] nb::object map(int peer) const {
    using Share = std::shared_ptr<OpenWindow>;
    void* memory = nullptr;
    check(unisono_window_peer(share()->handle, peer, &memory, nullptr));
    if (memory == nullptr) return nb::none();
    const size_t bytes = size(peer) * unisono_type_size(open_->memory.type);
    const nb::capsule owner(new Share(open_), [](void* owned) noexcept { delete static_cast<Share*>(owned); });
    unisono_memory where{};
    check(unisono_window_memory(open_->handle, peer, &where));
    if (where == UNISONO_MEMORY_CUDA) return nb::make_tuple(uintptr_t(memory), bytes, owner);
    return nb::cast(nb::ndarray<nb::memview, uint8_t>(memory, {bytes}, owner));
  }

  void close() {
    const std::shared_ptr<OpenWindow> last = std::move(open_);
    if (last.use_count() == 1)
      without_gil([&] { check(unisono_window_destroy(std::exchange(last->handle, nullptr))); });
  }

 private:
  [[nodiscard]] std::shared_ptr<OpenWindow> share() const {
    if (!open_) throw Error(UNISONO_INVALID_ARGUMENT, "unisono: the window is closed");
    return open_;
  }

  std::shared_ptr<OpenWindow> open_;
};

}  // namespace

void bind_windows(nb::module_& module) {
  nb::class_<NativeWindow>(module, "Window")
      .def(nb::init<const Handle&, const ArrayBuffer&, double>())
      .def("put", &NativeWindow::transfer<unisono_window_put>)
      .def("get", &NativeWindow::transfer<unisono_window_get>)
      .def("signal", &NativeWindow::call<unisono_window_signal, int>)
      .def("wait", &NativeWindow::call<unisono_window_wait, int>)
      .def("size", &NativeWindow::size)
      .def("map", &NativeWindow::map)
      .def("close", &NativeWindow::close);
}

}  // namespace unisono::python
