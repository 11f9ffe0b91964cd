// Errors, options, requests, groups, the allocator and the user's operators for unisono.hpp.
#pragma once

#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <unisono/types.hpp>
#include <utility>

namespace unisono {

class Error : public std::runtime_error {
 public:
  Error(unisono_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] unisono_status status() const noexcept { return status_; }

 private:
  unisono_status status_;
};

// Throws if a function of unisono.h failed.
inline void check(unisono_status status) {
  if (status != UNISONO_OK) throw Error(status, unisono_last_error());
}

// A nonblocking or persistent call. Unlike the C handle, it waits for the call before it goes or is used for another,
// so that buffers declared before it are safe.
class Request {
 public:
  void start() { check(unisono_request_start(handle_.get())); }

  // An empty request is complete.
  void wait() {
    if (handle_) check(unisono_request_wait(handle_.get()));
  }

  [[nodiscard]] bool test() {
    int complete = 1;
    if (handle_) check(unisono_request_test(handle_.get(), &complete));
    return complete != 0;
  }

  // See unisono_request_cancel.
  void cancel() {
    if (handle_) check(unisono_request_cancel(handle_.get()));
  }

  [[nodiscard]] unisono_request* get() const noexcept { return handle_.get(); }
  void reset(unisono_request* handle = nullptr) noexcept { handle_.reset(handle); }

 private:
  struct Finisher {
    void operator()(unisono_request* handle) const noexcept {
      unisono_request_wait(handle);
      unisono_request_destroy(handle);
    }
  };

  std::unique_ptr<unisono_request, Finisher> handle_;
};

using Seconds = std::chrono::duration<double>;

enum class Memory : int { detect = UNISONO_MEMORY_DETECT, host = UNISONO_MEMORY_HOST, cuda = UNISONO_MEMORY_CUDA };

// See unisono_options.
struct Options {
  void* stream = nullptr;
  Seconds timeout{};
  Memory memory = Memory::detect;
  bool persistent = false;
  Request* request = nullptr;
  unisono_callback callback = nullptr;
  void* context = nullptr;
};

namespace detail {

// Calls a function of unisono.h, with `options` as its last argument.
template <class Function, class... Arguments>
void call(const Options& options, Function* function, Arguments... arguments) {
  unisono_request* handle = nullptr;
  const unisono_options native{sizeof native,           options.stream,
                               options.timeout.count(), unisono_memory(options.memory),
                               int{options.persistent}, options.request != nullptr ? &handle : nullptr,
                               options.callback,        options.context};
  if (options.request != nullptr) options.request->wait();
  check((*function)(arguments..., &native));
  if (options.request != nullptr) options.request->reset(handle);
}

template <class R>
inline constexpr unisono_type kTypeOf = TypeOf<std::ranges::range_value_t<R>>::value;

inline void require_length(const char* buffer, std::size_t length, std::size_t needed) {
  if (length == needed) return;
  throw Error(UNISONO_INVALID_ARGUMENT, std::string("unisono: the ") + buffer + " has " + std::to_string(length) +
                                            " elements, but the call needs " + std::to_string(needed));
}

}  // namespace detail

// Runs the calls that `body` makes all at once. If it throws, none runs.
template <std::invocable Body>
void group(Body&& body, const Options& options = {}) {
  if (options.request != nullptr) options.request->wait();
  check(unisono_group_begin());
  try {
    std::forward<Body>(body)();
  } catch (...) {
    unisono_group_cancel();
    throw;
  }
  detail::call(options, unisono_group_end);
}

// right = left op right
template <Output Right, InputFor<Right> Left>
void reduce_local(const Left& left, Right&& right, Op op, const Options& options = {}) {
  detail::require_length("right side", std::ranges::size(right), std::ranges::size(left));
  detail::call(options, unisono_reduce_local, std::ranges::data(left), std::ranges::data(right),
               std::ranges::size(left), detail::kTypeOf<Left>, unisono_op(op));
}

// For containers in memory from unisono_alloc: std::vector<float, unisono::Allocator<float>>.
template <class T>
struct Allocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>& /*other*/) noexcept {}
  bool operator==(const Allocator&) const = default;

  T* allocate(std::size_t count) {
    void* memory = nullptr;
    if (count > SIZE_MAX / sizeof(T) || unisono_alloc(count * sizeof(T), &memory) != UNISONO_OK) throw std::bad_alloc();
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, std::size_t /*count*/) noexcept { unisono_free(memory); }
};

// An operator of your own. It converts to Op, and must outlive the calls that use it.
class Operator {
 public:
  // `combine(left, right)` returns a T. For a T that is no element type, pass the buffers as bytes.
  template <class T, std::regular_invocable<const T&, const T&> Combine>
  static Operator of(Combine combine) {
    static_assert(std::is_trivially_copyable_v<T>);
    const auto state = std::make_shared<Combine>(std::move(combine));
    const auto apply = [](const void* left, void* right, std::size_t count, unisono_type /*type*/, void* context) {
      T* const results = static_cast<T*>(right);
      for (std::size_t i = 0; i < count; ++i)
        results[i] = (*static_cast<Combine*>(context))(static_cast<const T*>(left)[i], results[i]);
    };
    unisono_op op{};
    check(unisono_op_create(apply, state.get(), sizeof(T), &op));
    return {op, state};
  }

  // A sum for which this rank first multiplies its input by `factor`.
  template <Element T>
  static Operator scaled_sum(T factor) {
    unisono_op op{};
    check(unisono_op_create_scaled_sum(&factor, TypeOf<T>::value, &op));
    return {op, nullptr};
  }

  operator Op() const noexcept { return op_; }

 private:
  Operator(unisono_op op, const std::shared_ptr<void>& state)
      : op_(Op(op)), owner_(nullptr, [op, state](void* /*nothing*/) { unisono_op_destroy(op); }) {}

  Op op_;
  std::shared_ptr<void> owner_;
};

}  // namespace unisono
