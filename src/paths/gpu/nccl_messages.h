#pragma once

#include <map>

#include "paths/gpu/message_wait.h"
#include "paths/gpu/nccl_link.h"

namespace unisono::impl {

// Messages between GPUs, enqueued once they are matched. NCCL has no tags, so both sides launch them in the order that
// the sender gives, on a link for each direction. The messages of a group are launched together, each on its link's
// stream: on one stream, their order would be NCCL's choice, and the two ends' could differ.
class NcclMessages {
  struct Link;

 public:
  // Exists from the start of every such message, so that the rest of its group waits until its way is known.
  class Message {
   public:
    Message(NcclMessages& owner, Rendezvous& rendezvous);
    Message(const Message&) = delete;
    Message& operator=(const Message&) = delete;
    ~Message() { withdraw(); }

    void withdraw() { std::erase(owner_.messages_, this); }
    // In the call's context. It is not carried if NCCL refuses to start.
    Steps carry(std::shared_ptr<Workspace> workspace, bool& carried);

   private:
    friend class NcclMessages;

    [[nodiscard]] CUstream callers_stream() const {
      return call_.stream != nullptr ? static_cast<CUstream>(call_.stream) : CU_STREAM_LEGACY;
    }

    NcclMessages& owner_;
    Rendezvous& rendezvous_;
    const Call& call_;
    Link* link_ = nullptr;
    uint64_t turn_ = 0;
    std::shared_ptr<Workspace> workspace_;  // Once it is ready.
    std::optional<MessageWait> wait_;       // Once it is launched.
  };

  explicit NcclMessages(GpuResources& resources) : resources_(resources) {}

 private:
  [[nodiscard]] std::vector<Message*> find_what_can_go() const;
  void launch_what_can_go();

  GpuResources& resources_;
  std::map<std::pair<int, bool>, std::shared_ptr<Link>> links_;  // By peer, and whether this rank sends.
  std::vector<Message*> messages_;
};

}  // namespace unisono::impl
