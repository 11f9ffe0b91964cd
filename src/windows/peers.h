#pragma once

#include "comm/composite_call.h"
#include "paths/shared_memory/peer_heaps.h"
#include "windows/signal_board.h"

namespace unisono::impl {

// How a rank gets at another's window. Its puts and signals take the same way, which keeps them in order.
enum class WindowAccess : uint8_t { mapped, kernel, served };

struct WindowPeer {
  [[nodiscard]] bool needs_service() const { return access == WindowAccess::served || is_served_here; }

  size_t count = 0;
  WindowAccess access = WindowAccess::served;
  bool is_served_here = false;  // Its way to this rank's window.
  int local_rank = -1;
  std::byte* mapped = nullptr;
  uintptr_t address = 0;  // In its own process.
  // On the board where the origin acts directly, and otherwise private.
  PairState* outbound = nullptr;
  PairState* inbound = nullptr;
  std::atomic<uint64_t> signals_taken = 0;
};

// Set-up: the ranks tell each other of their memory, and each finds its quickest way to every other's.
class WindowPeers {
 public:
  // Collective on `parent`. If any rank's memory is refused, all throw.
  WindowPeers(Communicator& parent, std::byte* memory, size_t count, unisono_type type, Seconds timeout);

  // The window's own duplicate of the parent, so that the service is no call in flight on that one.
  [[nodiscard]] Communicator& communicator() const { return *communicator_; }
  [[nodiscard]] std::unique_ptr<Communicator> release_communicator() { return std::move(communicator_); }
  [[nodiscard]] const KernelCopies& kernel() const { return *kernel_; }
  [[nodiscard]] std::span<WindowPeer> all() { return peers_; }

 private:
  struct Card;

  void find_way(int rank, const Card& card, size_t bytes);
  void assign_states();

  std::unique_ptr<Communicator> communicator_;
  std::optional<KernelCopies> kernel_;
  std::optional<PeerHeaps> heaps_;
  SignalBoard board_;
  std::vector<WindowPeer> peers_;
  std::vector<PairState> private_states_;
};

// Throws unless `count` elements of `type` can be at `data`, in host memory.
void validate_window_buffer(const char* role, const void* data, size_t count, unisono_type type);

}  // namespace unisono::impl
