// One intercepted collective, blocking or not, on its way to Unisono or to the MPI underneath.
#pragma once

#include <memory_resource>

#include "mpi/buffers.h"
#include "mpi/requests.h"

namespace unisono::dropin {

enum class Use { read, written, both };

// A buffer as Unisono moves it: plain bytes, so ranks need not have the same type.
struct Bytes {
  std::byte* data = nullptr;
  size_t block = 0;          // The length of the first block.
  std::span<size_t> counts;  // These two only where lengths vary. They last as long as the Call.
  std::span<size_t> offsets;
};

class Call {
 public:
  // `request` is null for a blocking call.
  Call(MPI_Comm comm, MPI_Request* request)
      : peers(peers_of(comm, request == nullptr)), comm_(comm), request_(request) {}

  [[nodiscard]] bool is_ours() const { return bool(peers.unisono); }
  // How many blocks a buffer with one for each rank has.
  [[nodiscard]] int blocks() const { return peers.remote_size != 0 ? peers.remote_size : peers.size; }
  [[nodiscard]] bool is_root(int root) const { return root == (peers.remote_size != 0 ? MPI_ROOT : peers.rank); }
  // Whether it has a block of its own in a rooted call.
  [[nodiscard]] bool is_member(int root) const { return peers.remote_size == 0 || root >= 0; }

  // A type with gaps is packed by the MPI underneath.
  Bytes bytes_of(const TypedBuffer& buffer, Use use, bool varied = false);

  // For the MPI underneath. `layout` are TypedBuffer's arguments, and are read only if the buffer `is_used`.
  template <class... Layout>
  void* on_host(bool is_used, Use use, const void* address, Layout... layout) {
    if (!is_used || address == MPI_IN_PLACE || !cuda_is_started()) return const_cast<void*>(address);
    return stage(TypedBuffer(address, layout...), use);
  }

  void afterwards(std::function<void()> step) { epilogue_.push_back(std::move(step)); }

  // Both take the arguments between the communicator and the options or the request.
  template <class Function, class... Arguments>
  void run(Function* function, Arguments... arguments) {
    if (request_ == nullptr) {
      check(function(peers.unisono.get(), arguments..., nullptr));
      return finish();
    }
    Request request;
    detail::call({.request = &request}, function, peers.unisono.get(), arguments...);
    *request_ = track(comm_, peers.shared_from_this(), std::move(request), std::move(epilogue_));
  }

  template <class Blocking, class Nonblocking, class... Arguments>
  void pass_down(Blocking* blocking, Nonblocking* nonblocking, Arguments... arguments) {
    require(request_ == nullptr ? blocking(arguments..., comm_) : nonblocking(arguments..., comm_, request_));
    request_ == nullptr ? finish() : track_underneath();
  }

  void finish() const {
    for (const std::function<void()>& step : epilogue_) step();
  }

  Peers& peers;

 private:
  static bool cuda_is_started();
  void* stage(TypedBuffer buffer, Use use);
  void track_underneath();

  MPI_Comm comm_;
  MPI_Request* request_;
  Epilogue epilogue_;
  std::array<size_t, 256> room_;  // NOLINT(cppcoreguidelines-pro-type-member-init): clearing it would take time.
  std::pmr::monotonic_buffer_resource arrays_{room_.data(), sizeof room_};
};

template <class Body>
int intercept(MPI_Comm comm, MPI_Request* request, const Body& body) noexcept {
  try {
    Call call(comm, request);
    body(call);
    return MPI_SUCCESS;
  } catch (...) {
    return raise(comm, std::current_exception());
  }
}

}  // namespace unisono::dropin

// Defines MPI_Name and MPI_Iname through `body(call, arguments...)`. The lists come in parentheses.
#define LIST(...) __VA_ARGS__
// NOLINTBEGIN(bugprone-macro-parentheses)
#define MPI_COLLECTIVE(blocking, nonblocking, body, parameters, arguments)                             \
  int blocking(LIST parameters, MPI_Comm comm) {                                                       \
    return unisono::dropin::intercept(comm, nullptr, [&](auto& call) { body(call, LIST arguments); }); \
  }                                                                                                    \
  int nonblocking(LIST parameters, MPI_Comm comm, MPI_Request* request) {                              \
    return unisono::dropin::intercept(comm, request, [&](auto& call) { body(call, LIST arguments); }); \
  }
// NOLINTEND(bugprone-macro-parentheses)
