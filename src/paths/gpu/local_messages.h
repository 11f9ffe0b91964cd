#pragma once

#include "paths/gpu/resources.h"

namespace unisono::impl {

// Messages between ranks that share a GPU, enqueued once they are matched: the receiver's stream copies from the
// sender's buffer. Each side enqueues a wait only once the other has enqueued its signal, so no order of sends and
// receives can block the streams.
class LocalMessages {
 public:
  explicit LocalMessages(GpuResources& resources) : resources_(resources), roster_(resources.roster) {}

  // In the context of `workspace`, and once the two ranks have met.
  Steps carry(Rendezvous& rendezvous, std::shared_ptr<Workspace> workspace);

 private:
  struct Notice {
    BufferHandle buffer;
    size_t bytes;
    size_t handshake;
  };

  // The handshakes that graphs hold. A thread of CUDA's gives them back, perhaps after the communicator has gone.
  struct Loans {
    std::mutex mutex;
    std::vector<size_t> returned;
  };

  [[nodiscard]] Handshake& handshake_of(int sender, size_t number) const;
  std::optional<size_t> take_handshake();
  void lend_to_graph(size_t number, CUstream stream);
  Steps send_part(Rendezvous& rendezvous, std::shared_ptr<Workspace> workspace, CUstream stream, size_t& done);
  Steps receive_part(Rendezvous& rendezvous, std::shared_ptr<Workspace> workspace, CUstream stream, size_t& done);

  GpuResources& resources_;
  const Roster& roster_;
  bool sending_ = false;  // One part at a time has the bounce buffer.
  size_t next_handshake_ = 0;
  size_t lent_ = 0;
  std::shared_ptr<Loans> loans_ = std::make_shared<Loans>();
};

}  // namespace unisono::impl
