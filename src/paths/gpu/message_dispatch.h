#pragma once

#include "paths/gpu/ahead/messages.h"
#include "paths/gpu/local_messages.h"
#include "paths/gpu/nccl_messages.h"

namespace unisono::impl {

// The host half of every message whose own buffer is for the GPU. Its two ends tell each other where they are, and
// choose one of the ways.
class MessageDispatch {
 public:
  MessageDispatch(GpuResources& resources, AheadMessages& ahead)
      : resources_(resources), ahead_(ahead), local_(resources), nccl_(resources) {}

  // As Gpu's.
  Steps carry(Rendezvous& rendezvous, bool& carried);

 private:
  struct Situation {
    GpuCard card;
    Placement placement;
    bool reachable;
    bool is_alone;  // Its request has nothing that must go before or after it.
    bool has_tried_peer;
    AheadTerms ahead;
  };

  Steps choose(Rendezvous& rendezvous, std::optional<NcclMessages::Message>& waiting, bool& carried);
  Steps try_sharing(Rendezvous& rendezvous, Workspace& workspace);

  GpuResources& resources_;
  AheadMessages& ahead_;
  LocalMessages local_;
  NcclMessages nccl_;
  std::map<int, bool> can_share_;  // By peer on this GPU, once it is known.
};

}  // namespace unisono::impl
