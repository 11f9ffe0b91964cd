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
  OneSidedWindow(Communicator& parent, std::byte* memory, size_t count, unisono_type type, Seconds timeout);
  OneSidedWindow(const OneSidedWindow&) = delete;
  OneSidedWindow& operator=(const OneSidedWindow&) = delete;
  ~OneSidedWindow();

  // Returns once no other rank can touch the memory, and this rank's puts and signals have arrived.
  static void destroy(std::unique_ptr<OneSidedWindow> window);

  void put(const Range& range, Seconds timeout) { transfer<Kind::put>(range, timeout); }
  void get(const Range& range, Seconds timeout) { transfer<Kind::get>(range, timeout); }
  void signal(int rank, Seconds timeout);
  void wait(int rank, Seconds timeout);
  WindowPeer& peer(int rank);

 private:
  using Kind = WindowService::Command::Kind;
  class Vigil;

  template <Kind Direction>
  void transfer(const Range& range, Seconds timeout);
  void copy_by_kernel(Kind direction, int rank, uintptr_t address, std::span<std::byte> data);
  bool ask(int rank, const WindowService::Command& command, std::byte* data, Seconds timeout);
  void wait_in_full(int rank, Seconds timeout);
  void close_direct_ways();
  void close_service();

  [[nodiscard]] Seconds or_default(Seconds timeout) const { return timeout != 0s ? timeout : timeout_; }
  [[nodiscard]] Scheduler::Attendance attend() const;
  void throw_if_unusable() const;
  void follow_parent() const;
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
};

}  // namespace unisono::impl
