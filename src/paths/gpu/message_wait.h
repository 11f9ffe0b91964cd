#pragma once

#include "paths/gpu/resources.h"

namespace unisono::impl {

// Marks where a stream waits in messages that have been matched, in a graph or not, so that its time is kept.
class MessageWait {
 public:
  MessageWait(GpuResources& resources, const std::shared_ptr<Workspace>& workspace, const Call& call)
      : resources_(resources), workspace_(*workspace) {
    if (call.placement == Placement::cuda_graph) {
      resources.watch.note_capture();
    } else {
      resources.watch.add(wait_ = StreamWatch::make_wait(workspace, call));
    }
  }

  StreamFlags& begin(StreamFlags& flags) const { return wait_ ? wait_->begin(flags) : mark(flags, kMessageToken); }

  void end(StreamFlags& flags, CUstream stream) const {
    resources_.watch.guard(workspace_, flags, stream);
    (wait_ ? wait_->end(flags) : mark(flags, 0)).enqueue(stream);
    resources_.may_be_busy = true;
  }

 private:
  StreamFlags& mark(StreamFlags& flags, uint32_t token) const {
    return resources_.has_flags() ? flags.in(workspace_.flag_pages()).write(resources_.own_flags().waiting, token)
                                  : flags;
  }

  GpuResources& resources_;
  Workspace& workspace_;
  std::shared_ptr<StreamWait> wait_;
};

}  // namespace unisono::impl
