#pragma once

#include "windows/peers.h"
#include "windows/service.h"

namespace unisono::impl {

// One rank's end of a user's window. Any number of threads may use it at once, and it may outlive its parent. A failure
// of either ends both. In every call, a timeout of zero is the window's.
class OneSidedWindow {
 public:
  // Elements of a peer's window, and where they are here.
  struct Range {
    std::byte* data;
    size_t count;
    unisono_type type;
    int peer;
    size_t offset;
  };

  // Collective.
  OneSidedWindow(Communicator& parent, std::byte* memory, size_t count, unisono_type type,
                 const BlockingOptions& options);
  OneSidedWindow(const OneSidedWindow&) = delete;
  OneSidedWindow& operator=(const OneSidedWindow&) = delete;
  ~OneSidedWindow();

  // Returns once no other rank can touch the memory, and this rank's puts and signals have arrived.
  static void destroy(std::unique_ptr<OneSidedWindow> window);
  // See Communicator::leave_at_exit.
  void leave_at_exit();
  // Returns once the streams are past its calls, or it has failed.
  void finish_streams();

  void put(const Range& range, const BlockingOptions& options) { transfer<Kind::put>(range, options); }
  void get(const Range& range, const BlockingOptions& options) { transfer<Kind::get>(range, options); }
  void signal(int rank, const BlockingOptions& options);
  void wait(int rank, const BlockingOptions& options);
  WindowPeer& peer(int rank);

 private:
  using Kind = WindowService::Command::Kind;
  class Vigil;

  // A put or a get that has been checked, in bytes.
  struct Transfer {
    [[nodiscard]] Collective name() const {
      return kind == Kind::put ? Collective::window_put : Collective::window_get;
    }
    // Its target and its source.
    [[nodiscard]] std::pair<std::byte*, std::byte*> ends(std::byte* in_window) const {
      return kind == Kind::put ? std::pair(in_window, data.data()) : std::pair(data.data(), in_window);
    }

    Kind kind;
    int peer;
    size_t offset;
    std::span<std::byte> data;
  };

  static bool overlap(const std::byte* one, const std::byte* other, size_t bytes) {
    return uintptr_t(one) - uintptr_t(other) < bytes || uintptr_t(other) - uintptr_t(one) < bytes;
  }

  template <Kind Direction>
  void transfer(const Range& range, const BlockingOptions& options);
  void transfer_on_host(const Transfer& transfer, Seconds timeout);
  void signal_on_host(int rank, Seconds timeout);
  void copy_by_kernel(Kind direction, int rank, uintptr_t address, std::span<std::byte> data);
  bool ask(int rank, const WindowService::Command& command, std::byte* data, Seconds timeout);
  void wait_in_full(int rank, Seconds timeout);
  void close_direct_ways();
  void close_service();

  // In gpu_calls.cpp.
  void open_streams();
  void watch_streams();
  [[nodiscard]] bool streams_are_done() const;
  Device* device_for(std::span<const std::byte> on_gpu, void* stream);
  [[nodiscard]] bool can_enqueue(int rank, void* stream) const;
  void enqueue(WindowPeer& target, void* stream, WindowStreams::Step step);
  bool enqueue_wait(int rank, const BlockingOptions& options);
  void wait_for_stream(Collective name, Seconds timeout, const std::function<bool()>& is_done);
  std::unique_lock<std::mutex> catch_up(const Device& device, WindowPeer& target, Collective name,
                                        const BlockingOptions& options);
  void transfer_with_gpu(const Transfer& transfer, bool is_on_gpu, const BlockingOptions& options);
  void transfer_in_pieces(const Transfer& transfer, const Device* device, Seconds timeout);
  void signal_with_gpu(int rank, const BlockingOptions& options);

  [[nodiscard]] Seconds or_default(Seconds timeout) const { return timeout != 0s ? timeout : timeout_; }
  [[nodiscard]] Scheduler::Attendance attend() const;
  void throw_if_unusable() const;
  void follow_parent() const;
  void tell_parent() const;
  // Its `close` is behind all its signals.
  [[nodiscard]] bool has_closed(int rank) const;
  [[nodiscard]] Error closed_by(int rank, Collective call) const;
  [[noreturn]] void end_with(const Error& error) const;

  std::weak_ptr<Scheduler> parent_;
  std::shared_ptr<const Region> parents_memory_;  // Keeps the next one readable.
  FailureState parents_failure_;
  unisono_type type_;
  Seconds timeout_;
  WindowPeers peers_;
  const Membership& membership_;
  WindowService service_;
  std::mutex kernel_mutex_;  // A rank has one place for the target of a write.
  bool is_alone_in_process_ = membership_.roster.ranks_in_this_process() == 1;
  WindowStreams* streams_ = nullptr;
  std::function<void()> watch_ = [this] { watch_streams(); };
  std::mutex late_device_mutex_;
  std::unique_ptr<Device> late_device_;  // If the window was made without one.
};

}  // namespace unisono::impl
