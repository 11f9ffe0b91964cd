#pragma once

#include <map>

#include "comm/composite_call.h"
#include "paths/gpu/one_sided/device.h"

namespace unisono::impl {

// Puts, gets and signals between ranks that cannot reach each other's memory. The origin sends commands, and the target
// obeys them in their order, from the callbacks of a receive that is always posted: on the progress thread, unless one
// of the program's threads happens to wait in the window.
//
// Each side's last command is `close`, sent when it destroys its window or in answer to the other's. Thus the receives
// end, all earlier commands have been obeyed, and nobody has waited for the other's program.
class WindowService {
 public:
  struct Command {
    enum class Kind : uint64_t { put, get, signal, close };

    Kind kind;
    uint64_t offset = 0;  // Both in bytes.
    uint64_t bytes = 0;
  };

  using OnSignal = std::function<void(int peer)>;

  // Of a put or a get. Those of a window on a GPU pass through so much host memory.
  static constexpr size_t kLongestOnGpu = kMiB;

  // The communicator must be destroyed first, which ends the callbacks. `device` is for memory on a GPU.
  WindowService(Communicator& communicator, std::span<std::byte> memory, OnSignal on_signal,
                const Device* device = nullptr)
      : communicator_(communicator), memory_(memory), on_signal_(std::move(on_signal)), device_(device) {}

  // For each peer, before anything else.
  void add_peer(int peer) { clients_[peer]; }
  void start();

  // `command` and `data` must stay until the request is complete. Null if the peer has closed.
  std::shared_ptr<Request> submit(const CompositeCall& call, int peer, const Command& command, std::byte* data);

  void close();
  [[nodiscard]] bool is_idle() const { return in_flight_ == 0; }
  [[nodiscard]] bool has_heard_close(int peer) const { return clients_.at(peer).has_closed; }
  // Those that have not.
  [[nodiscard]] std::vector<int> open_peers() const;

 private:
  struct Client {
    Command command{};
    std::vector<std::byte> room;
    bool was_told_to_close = false;
    std::atomic<bool> has_closed = false;
  };

  template <class Add>
  void post(const Add& add, std::function<void()> then);
  void listen(int peer);
  void obey(int peer);
  void move_data(int peer, Command::Kind direction, std::span<std::byte> range);
  void send_close(int peer);

  Communicator& communicator_;
  std::span<std::byte> memory_;
  OnSignal on_signal_;
  const Device* device_;
  std::map<int, Client> clients_;
  // Keeps a command and its data together, and ahead of `close`. Starting a request may run callbacks, which take it
  // too.
  std::recursive_mutex mutex_;
  std::atomic<int> in_flight_ = 0;
};

}  // namespace unisono::impl
