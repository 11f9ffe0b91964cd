#pragma once

#include <list>
#include <map>
#include "cuda/nccl/nccl.h"
#include "paths/gpu/gpu.h"
#include "paths/gpu/workspace.h"

namespace unisono::impl {

// Messages between GPUs. Each direction between two ranks has an NCCL communicator of its own, made on first
// use, since only the two ranks are there to make it. NCCL has no tags, so messages are matched on the host, and both
// sides then launch them in the order that the sender gives. The messages of a group are launched together.
class NcclMessages {
  struct PairComm;

 public:
  // Exists from the start of every GPU message, so that the rest of its group waits until its way is known.
  class Message {
   public:
    Message(NcclMessages& owner, Rendezvous& rendezvous);
    Message(const Message&) = delete;
    Message& operator=(const Message&) = delete;
    ~Message() { withdraw(); }

    void withdraw() { std::erase(owner_.messages_, this); }
    // In the call's context.
    Steps carry(std::shared_ptr<Workspace> workspace);

   private:
    friend class NcclMessages;

    NcclMessages& owner_;
    Rendezvous& rendezvous_;
    const Call& call_;
    PairComm* pair_ = nullptr;
    uint64_t turn_ = 0;
    CUstream stream_ = nullptr;
    bool ready_ = false;
    bool launched_ = false;
  };

  NcclMessages(const GpuWiring& wiring, Nccl& nccl) : wiring_(wiring), nccl_(nccl) {}

 private:
  void launch_what_can_go();

  GpuWiring wiring_;
  Nccl& nccl_;
  std::map<std::pair<int, bool>, std::shared_ptr<PairComm>> pairs_;  // By peer, and whether this rank sends.
  std::vector<Message*> messages_;
};

}  // namespace unisono::impl
