#pragma once

#include <map>
#include "cuda/memory/imports.h"
#include "paths/gpu/gpu.h"
#include "paths/gpu/workspace.h"

namespace unisono::impl {

// Messages between ranks that share a GPU: the receiver's stream copies from the sender's buffer. Each side enqueues a
// wait only once the other has enqueued its signal, so no order of sends and receives can block the streams.
class LocalMessages {
 public:
  explicit LocalMessages(const GpuWiring& wiring) : wiring_(wiring), roster_(wiring.membership.roster) {}

  // In the context of `workspace`.
  Steps carry(Rendezvous& rendezvous, std::shared_ptr<Workspace> workspace);

 private:
  struct Notice {
    BufferHandle buffer;
    size_t bytes;
    size_t handshake;
    ExportChanges changes;
  };

  [[nodiscard]] FlagPage::RankFlags& flags_of(int rank) const {
    return wiring_.flag_page.ranks[roster_.local_rank_of(rank)];
  }
  Steps send_part(Rendezvous& rendezvous, Workspace& workspace, CUstream stream, size_t& done);
  Steps receive_part(Rendezvous& rendezvous, Workspace& workspace, CUstream stream, size_t& done);

  GpuWiring wiring_;
  const Roster& roster_;
  bool sending_ = false;  // One part at a time has the bounce buffer, and changes an export table.
  size_t next_handshake_ = 0;
  size_t captured_sends_ = 0;
  std::map<int, ExportTable> exports_;
  std::map<int, ImportTable> imports_;
};

}  // namespace unisono::impl
