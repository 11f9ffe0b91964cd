#pragma once

#include <coroutine>
#include <exception>
#include <utility>

#include "base/progress.h"

namespace unisono::impl {

// A protocol written as a coroutine, for paths where a call is worth an allocation. It waits with
// `co_yield Progress::stuck` and runs another to its end with `co_await`. An exception ends all that await it; they
// cannot catch it.
class [[nodiscard]] Steps {
 public:
  // NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static): the language's names.
  struct promise_type {
    Steps get_return_object() { return Steps(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(Progress yielded) {
      progress = yielded;
      return {};
    }
    void return_void() {}
    void unhandled_exception() { error = std::current_exception(); }

    Progress progress = Progress::stuck;
    Steps* inner = nullptr;
    std::exception_ptr error;
  };
  using Handle = std::coroutine_handle<promise_type>;

  [[nodiscard]] bool await_ready() const { return false; }
  void await_suspend(Handle outer) { outer.promise().inner = this; }
  void await_resume() const {}
  // NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)

  Steps() = default;
  Steps(Steps&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Steps& operator=(Steps&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Steps() {
    if (handle_) handle_.destroy();
  }

  Progress advance() {
    promise_type& promise = handle_.promise();
    for (bool moved = false;;) {
      if (promise.inner != nullptr) {
        const Progress progress = promise.inner->advance();
        if (progress != Progress::done) return moved ? Progress::moved : progress;
        promise.inner = nullptr;
        moved = true;
      }
      handle_.resume();
      if (promise.error) std::rethrow_exception(promise.error);
      if (handle_.done()) return Progress::done;
      if (promise.inner == nullptr) return moved ? Progress::moved : promise.progress;
    }
  }

 private:
  explicit Steps(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace unisono::impl
