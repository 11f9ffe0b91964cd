#pragma once

#include "comm/device_sharing.h"
#include "paths/shared_memory/peer_heaps.h"
#include "windows/signal_board.h"

namespace unisono::impl {

// How a rank gets at another's window. Its puts and signals take the same way, which keeps them in order.
enum class WindowAccess : uint8_t { mapped, kernel, served };

struct WindowPeer {
  [[nodiscard]] bool needs_service() const { return access == WindowAccess::served || is_served_here; }

  size_t count = 0;
  bool is_on_gpu = false;
  WindowAccess access = WindowAccess::served;
  bool is_served_here = false;  // Its way to this rank's window.
  int local_rank = -1;
  std::byte* mapped = nullptr;
  uintptr_t address = 0;  // In its own process.
  // On the board where the origin acts directly, and otherwise private.
  PairState* outbound = nullptr;
  PairState* inbound = nullptr;
  std::atomic<uint64_t> signals_taken = 0;

  // Only where this rank has a device.
  std::mutex order;
  uint64_t steps = 0;  // That it has put on streams.
  uint64_t signals_sent = 0;
};

inline bool take_signal(WindowPeer& peer) {
  for (uint64_t taken = peer.signals_taken.load(std::memory_order_relaxed); taken < peer.inbound->signal_count();) {
    if (peer.signals_taken.compare_exchange_weak(taken, taken + 1, std::memory_order_relaxed)) return true;
  }
  return false;
}

// Set-up: the ranks tell each other of their memory, and each finds its quickest way to every other's.
class WindowPeers {
 public:
  // Collective on `parent`. If any rank's memory is refused, all throw.
  WindowPeers(Communicator& parent, std::byte* memory, size_t count, unisono_type type, const BlockingOptions& options);

  // The window's own duplicate of the parent, so that the service is no call in flight on that one.
  [[nodiscard]] Communicator& communicator() const { return *communicator_; }
  [[nodiscard]] std::unique_ptr<Communicator> release_communicator() { return std::move(communicator_); }
  [[nodiscard]] const KernelCopies& kernel() const { return *kernel_; }
  [[nodiscard]] std::span<WindowPeer> all() { return peers_; }
  [[nodiscard]] std::span<const WindowPeer> all() const { return peers_; }
  [[nodiscard]] const SignalBoard& board() const { return board_; }
  // Null unless it was made with a stream, or some rank's memory is on a GPU and this one has a CUDA context.
  [[nodiscard]] Device* device() const { return device_.get(); }

 private:
  struct Card;

  void open_own_device(const Roster& roster, std::span<const std::byte> on_gpu, void* stream);
  void agree_on_ways(const CompositeCall& call, const Communicator& parent);
  void find_way(int rank, const Card& card, size_t bytes);
  void map_gpu_memory(const CompositeCall& call, const Communicator& parent, std::span<std::byte> own);
  void assign_states();

  std::unique_ptr<Device> device_;
  std::unique_ptr<Communicator> communicator_;
  std::optional<KernelCopies> kernel_;
  std::optional<PeerHeaps> heaps_;
  SignalBoard board_;
  std::vector<WindowPeer> peers_;
  std::vector<PairState> private_states_;
};

// Throws unless `count` elements of `type` can be at `data`. Returns whether that is GPU memory.
bool validate_window_buffer(const char* role, const void* data, size_t count, unisono_type type);

}  // namespace unisono::impl
