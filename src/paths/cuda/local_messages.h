#pragma once

#include <map>
#include "paths/cuda/gpu.h"
#include "paths/cuda/imports.h"
#include "paths/cuda/workspace.h"

namespace unisono::impl {

// Messages between ranks that share a GPU: the receiver's stream copies from the sender's buffer. Each side enqueues a
// wait only once the other has enqueued its signal, so no order of sends and receives can block the streams.
class LocalMessages {
 public:
  explicit LocalMessages(const GpuWiring& wiring) : wiring_(wiring), roster_(wiring.health.roster()) {}

  // In the context of `workspace`.
  Steps carry(Conversation& conversation, std::shared_ptr<Workspace> workspace);

 private:
  struct Notice {
    BufferOffer buffer;
    size_t bytes;
    size_t handshake;
    ExportChanges changes;
  };

  [[nodiscard]] FlagPage::Seat& seat(int rank) const { return wiring_.flag_page.seats[roster_.seat_of(rank)]; }
  [[nodiscard]] bool is_in_this_process(int rank) const {
    return roster_.members[rank].process == roster_.members[roster_.rank].process;
  }
  Steps send_part(Conversation& conversation, Workspace& workspace, CUstream stream, size_t& done);
  Steps receive_part(Conversation& conversation, Workspace& workspace, CUstream stream, size_t& done);

  GpuWiring wiring_;
  const Roster& roster_;
  bool sending_ = false;  // One part at a time has the relay, and changes an export table.
  size_t next_handshake_ = 0;
  size_t captured_sends_ = 0;
  std::map<int, ExportTable> exports_;
  std::map<int, ImportTable> imports_;
};

}  // namespace unisono::impl
