// The part of GpuDispatch for calls that are enqueued before the other ranks have made them.

#include "comm/gpu_dispatch.h"

namespace unisono::impl {

bool GpuDispatch::can_ever_go_ahead() const {
  return wiring_.settings.enqueue_ahead && roster_.size() > 1 && !join_failed_ && (!is_joined_ || gpu()->goes_ahead());
}

// It depends only on what all ranks have in common, so their host halves take the same steps.
std::optional<GpuRoute> GpuDispatch::route_ahead(const Call& call) const {
  if (!is_joined_ || call.placement != Placement::cuda || !gpu()->goes_ahead()) return std::nullopt;
  const Route found = route(call.signature, *with_gpus_, policy_, {.on_gpu = true, .goes_ahead = true});
  return found.path != PathKind::staged ? std::optional(GpuRoute{found, with_gpus_.get()}) : std::nullopt;
}

bool GpuDispatch::needs_launch(const Call& call) const {
  return call.placement == Placement::cuda || gpu()->has_launches_pending();
}

void GpuDispatch::prepare(std::span<Call* const> calls, bool may_be_direct) {
  Call& first = *calls.front();
  if (is_message(first.collective)) {
    if (first.may_go_ahead) gpu()->prepare_messages(calls, may_be_direct);
  } else if (first.may_go_ahead) {
    gpu()->prepare_collective(first, may_be_direct ? route_ahead(first) : std::nullopt);
  }
  for (Call* call : calls) {
    const std::shared_ptr<Launch>& launch = call->enqueueing->launch;
    if (call->stream != nullptr && !(launch && launch->is_direct)) detach_from_thread(*call);
  }
}

void GpuDispatch::acknowledge_failure() const {
  if (wiring_.membership.is_inherited() || !wiring_.membership.failure.is_set()) return;
  wiring_.membership.is_failure_known = true;
  if (gpu() != nullptr) gpu()->acknowledge_failure();
}

void GpuDispatch::join_now(void* context) {
  if (!can_ever_go_ahead() || is_joined_ || (!policy_.allows_shared_gpu && !policy_.allows_nccl)) return;
  make_gpu_once();
  if (gpu() == nullptr) return;
  wiring_.joining.start(context);
  const Stopwatch stopwatch;
  for (; !wiring_.joining.is_over();
       std::this_thread::sleep_for(std::clamp<Seconds>(stopwatch.elapsed() / 64, 50us, 20ms))) {
    if (stopwatch.elapsed() > wiring_.settings.timeout) {
      wiring_.membership.failure.report(
          {UNISONO_TIMED_OUT, fmt::format("the ranks of {} have not set up their GPUs after {:.3g} s",
                                          roster_.quoted_name, stopwatch.elapsed().count())});
    }
    wiring_.membership.failure.throw_if_set();
  }
  take_in_join();
  if (gpu()->goes_ahead()) gpu()->trust_messages();
}

Steps GpuDispatch::agree(const Call& call, bool is_agreed) {
  if (is_agreed) co_return;
  const Arguments barrier{};
  Steps steps =
      info(call.collective).lengths == Lengths::pairwise ? compare_lengths(call) : host_.run_within(call, barrier);
  co_await std::move(steps);
}

Steps GpuDispatch::run_ahead(const Call& call, GpuRoute route, bool is_agreed, Route& taken) {
  taken = route.route;
  on_gpu_path_ = true;
  Steps steps = gpu()->run_ahead(call, route, [this, &call, is_agreed] { return agree(call, is_agreed); });
  co_await std::move(steps);
  on_gpu_path_ = false;
}

}  // namespace unisono::impl
