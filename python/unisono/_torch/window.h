#pragma once

#include "group.h"

#ifdef C10D_BACKEND_HAS_WINDOW
namespace unisono::pytorch {

// Unisono's window is one of bytes, so that any dtype will do. GPU calls go on the current stream, with or without
// `async_op`.
class Window final : public c10d::Window {
 public:
  explicit Window(c10::intrusive_ptr<Group> group) : group_(std::move(group)) {}

  void tensor_register(const at::Tensor& tensor, bool owning) override {
    TORCH_CHECK(!find_open(), "unisono: the window has a tensor already. Call tensor_deregister() first.");
    require_plain(tensor);
    const auto open = std::make_shared<Open>(owning ? tensor : at::Tensor(), tensor.options(), tensor.sizes().vec());
    const c10::OptionalDeviceGuard on_device(tensor.device());
    group_->run_on_host([&](unisono_comm* comm, const unisono_options* given) {
      const unisono_options options{
          .size = sizeof options, .stream = stream_of(tensor.device()), .timeout = given->timeout};
      return unisono_window_create(comm, tensor.data_ptr(), tensor.nbytes(), UNISONO_UINT8, &options, &open->handle);
    });
    const std::scoped_lock lock(mutex_);
    open_ = open;
  }

  // After the barrier, no rank begins another put.
  void tensor_deregister() override {
    std::shared_ptr<Open> last = require_open();
    group_->run_on_host(unisono_barrier);
    std::unique_lock lock(mutex_);
    open_.reset();
    lock.unlock();
    if (last.use_count() == 1) throw_if_failed(unisono_window_destroy(std::exchange(last->handle, nullptr)));
  }

  WorkPointer put(const at::Tensor& tensor, int64_t peer, int64_t offset, bool /*is_async*/,
                  const c10d::PutOptions& given) override {
    const std::shared_ptr<Open> open = require_open();
    TORCH_CHECK_VALUE(tensor.dtype() == open->kind.dtype(), "unisono: the window is of ", open->kind.dtype(),
                      ", but the tensor of ", tensor.dtype());
    const at::Tensor plain = tensor.resolve_conj().resolve_neg().contiguous();
    size_t start = 0;
    TORCH_CHECK_VALUE(!__builtin_mul_overflow(offset, plain.element_size(), &start), "unisono: the offset ", offset,
                      " is outside the window");
    return call(plain.is_cuda() ? plain.device() : open->kind.device(), given.timeout, [&](const auto* options) {
      return unisono_window_put(open->handle, plain.const_data_ptr(), plain.nbytes(), UNISONO_UINT8, rank_for(peer),
                                start, options);
    });
  }

  WorkPointer signal(int64_t peer, bool /*is_async*/, const c10d::SignalOptions& given) override {
    const std::shared_ptr<Open> open = require_open();
    return call(open->kind.device(), given.timeout,
                [&](const auto* options) { return unisono_window_signal(open->handle, rank_for(peer), options); });
  }

  WorkPointer wait_signal(int64_t peer, bool /*is_async*/, const c10d::WaitSignalOptions& given) override {
    const std::shared_ptr<Open> open = require_open();
    return call(open->kind.device(), given.timeout,
                [&](const auto* options) { return unisono_window_wait(open->handle, rank_for(peer), options); });
  }

  // It has this rank's shape if the lengths are the same, and keeps the window open.
  at::Tensor map_remote_tensor(int64_t peer) override {
    const std::shared_ptr<Open> open = require_open();
    const Mapping mapping = find_mapping(*open, peer);
    TORCH_CHECK(mapping.is_there(), "unisono: the window of rank ", peer,
                " cannot be mapped. It must be on this rank's GPU, or on this host and from allocate_tensor().");
    const auto count = int64_t(mapping.bytes / open->kind.dtype().itemsize());
    const at::Device own_gpu = open->kind.device().is_cuda() ? open->kind.device() : at::Device(at::kCUDA);
    const at::Tensor flat = at::from_blob(
        mapping.memory, {count}, [open](void* /*memory*/) {},
        open->kind.device(mapping.where == UNISONO_MEMORY_CUDA ? own_gpu : at::Device(at::kCPU)));
    return count == c10::multiply_integers(open->shape) ? flat.view(open->shape) : flat;
  }

  c10d::WindowAttr get_attr(int64_t peer) override {
    using enum c10d::WindowAccessType;
    return {find_mapping(*require_open(), peer).is_there() ? UNIFIED : SEPARATE};
  }

 private:
  struct Open {
    Open(at::Tensor own, at::TensorOptions own_kind, std::vector<int64_t> own_shape)
        : kept(std::move(own)), kind(own_kind), shape(std::move(own_shape)) {}
    Open(const Open&) = delete;
    Open& operator=(const Open&) = delete;
    ~Open() { unisono_window_destroy(handle); }

    at::Tensor kept;
    at::TensorOptions kind;
    std::vector<int64_t> shape;
    unisono_window* handle = nullptr;
  };

  struct Mapping {
    [[nodiscard]] bool is_there() const { return memory != nullptr || bytes == 0; }

    void* memory = nullptr;
    size_t bytes = 0;
    unisono_memory where{};
  };

  static void require_plain(const at::Tensor& tensor) {
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && tensor.is_contiguous() && !tensor.is_conj() &&
                          !tensor.is_neg() && (tensor.is_cpu() || tensor.is_cuda()),
                      "unisono: a window needs a contiguous tensor on the CPU or a GPU");
  }

  static void* stream_of(at::Device device) {
    return device.is_cuda() ? Streams::handle_of(current_stream(device)) : nullptr;
  }

  [[nodiscard]] int rank_for(int64_t peer) const {
    TORCH_CHECK_VALUE(peer >= 0 && peer < group_->getSize(), "unisono: there is no rank ", peer);
    return int(peer);
  }

  [[nodiscard]] Mapping find_mapping(const Open& open, int64_t peer) const {
    Mapping found;
    throw_if_failed(unisono_window_peer(open.handle, rank_for(peer), &found.memory, &found.bytes));
    throw_if_failed(unisono_window_memory(open.handle, rank_for(peer), &found.where));
    return found;
  }

  std::shared_ptr<Open> find_open() {
    const std::scoped_lock lock(mutex_);
    return open_;
  }

  std::shared_ptr<Open> require_open() {
    std::shared_ptr<Open> open = find_open();
    TORCH_CHECK(open, "unisono: the window has no tensor. Call tensor_register() first.");
    return open;
  }

  template <class Call>
  WorkPointer call(at::Device device, Milliseconds timeout, const Call& function) {
    const c10::OptionalDeviceGuard on_device(device);
    const double seconds = timeout >= Milliseconds::zero() ? std::max(Seconds(timeout).count(), 1e-6) : 0;
    const unisono_options options{.size = sizeof options, .stream = stream_of(device), .timeout = seconds};
    return group_->run_one_sided(device.is_cuda() ? std::optional(current_stream(device)) : std::nullopt,
                                 [&] { return function(&options); });
  }

  c10::intrusive_ptr<Group> group_;
  std::mutex mutex_;
  std::shared_ptr<Open> open_;
};

}  // namespace unisono::pytorch
#endif
