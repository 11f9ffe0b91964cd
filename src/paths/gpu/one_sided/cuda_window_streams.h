#pragma once

#include "paths/gpu/one_sided/window_streams.h"
#include "paths/gpu/resources.h"

namespace unisono::impl {

// For the current context.
class CudaWindowStreams final : public WindowStreams {
 public:
  CudaWindowStreams(GpuResources& resources, std::span<std::byte> board)
      : resources_(resources),
        workspace_(resources.workspaces.of_current_context()),
        board_(workspace_->pages_of(board.data(), board.size())) {
    if (resources.watch.stops_streams()) workspace_->prepare_to_go_ahead();
  }

  void enqueue(void* stream, const Step& step) override {
    const ContextScope scope(workspace_->context.handle);
    auto* const own = static_cast<CUstream>(stream);
    StreamFlags flags(board_);
    flags.wait(*step.after.counter, step.after.value);
    if (step.bytes != 0) {
      flags.enqueue(own);
      copy_on(own, address_of(step.to), address_of(step.from), step.bytes);
    }
    if (step.signal.counter != nullptr) flags.count_to(*step.signal.counter, step.signal.value);
    flags.count_to(*step.done.counter, step.done.value).enqueue(own);
  }

  void enqueue_wait(void* stream, int peer, Count signals, Seconds timeout) override {
    const ContextScope scope(workspace_->context.handle);
    Call call({.collective = Collective::window_wait});
    call.signature.collective = call.collective;
    call.timeout = timeout;
    const std::shared_ptr<StreamWait> wait = StreamWatch::make_wait(workspace_, call);
    wait->messages = {{peer, false}};
    wait->gates = {signals.counter};
    resources_.watch.add(wait);
    resources_.may_be_busy = true;
    StreamFlags flags(board_);
    wait->begin(flags).in(board_).wait(*signals.counter, signals.value);
    resources_.watch.guard(*workspace_, flags, static_cast<CUstream>(stream));
    wait->end(flags).enqueue(static_cast<CUstream>(stream));
  }

 private:
  GpuResources& resources_;
  std::shared_ptr<Workspace> workspace_;
  const MappedPages& board_;
};

}  // namespace unisono::impl
