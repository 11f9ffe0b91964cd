// The part of GpuDispatch that spares host calls the question whether another rank has a GPU buffer.

#include "comm/gpu_dispatch.h"
#include "engine/executor.h"

namespace unisono::impl {
namespace {

constexpr size_t kLongestUnaskedCall = 64 * kKiB;

}  // namespace

// Staged in one chunk, a call looks like a host call to the others, so they need not be asked.
bool GpuDispatch::is_short_and_mixed(const Call& call) const {
  return call.signature.placement == Placement::host && info(call.collective).lengths != Lengths::pairwise &&
         message_bytes(call.signature, roster_.size()) <= kLongestUnaskedCall;
}

// Only its root can tell that a scatterv is short. So members with GPU buffers look at the root's post first.
bool GpuDispatch::is_root_of_short_host_scatter(const Call& call) const {
  return call.collective == Collective::scatterv && call.root == roster_.rank && call.placement == Placement::host &&
         longest_block(call) * call.element_size() * roster_.size() <= kLongestUnaskedCall &&
         route(call.signature, topology_, policy_).path == PathKind::shared_memory;
}

bool GpuDispatch::must_ask(const Call& call) const {
  return !is_short_and_mixed(call) && !is_over_parts(call.collective) && !is_root_of_short_host_scatter(call);
}

// In shared memory, a call on host memory begins as if all ranks' were, and so saves a step.
std::optional<Route> GpuDispatch::route_without_asking(const Call& call) const {
  if (!call.may_meet_gpu || call.signature.placement != Placement::host) return std::nullopt;
  const Route on_host = route(call.signature, topology_, policy_);
  return on_host.path == PathKind::shared_memory ? std::optional(on_host) : std::nullopt;
}

// A rank with a GPU buffer therefore takes that first step with them, which changes no input, and marks its post.
Steps GpuDispatch::interrupt_host_ranks(const Call& call) {
  Lockstep& lockstep = wiring_.lockstep;
  lockstep.begin(call);
  lockstep.set_mark(Lockstep::Mark::on_gpu);
  lockstep.post();
  wiring_.membership.doorbells.ring_all();  // See follow_short_host_scatter.
  is_interrupting_ = true;
  while (!lockstep.all_posted()) co_yield Progress::stuck;
  is_interrupting_ = false;
}

// For a member of a scatterv with a GPU buffer. A root that does not ask may have returned, and cannot begin again.
Steps GpuDispatch::follow_short_host_scatter(const Call& call, Route& taken, bool& is_done) {
  Lockstep& lockstep = wiring_.lockstep;
  lockstep.begin(call);
  awaited_root_ = call.root;
  while (!lockstep.is_ahead(call.root)) co_yield Progress::stuck;
  awaited_root_.reset();
  const LengthSummary* const lengths = lockstep.lengths_ahead(call.root);
  is_done = lengths != nullptr && lengths->longest * roster_.size() <= kLongestUnaskedCall;
  if (!is_done) co_return;
  if (const size_t sent = lockstep.table_ahead(call.root)[roster_.rank].in_bytes; sent != call.block_bytes())
    throw length_mismatch(wiring_.membership, call, call.root, sent / call.element_size(), call.count);
  taken = route(call.signature, topology_, policy_, facts(false));
  co_await stage(call, call.count, std::nullopt);
}

Steps GpuDispatch::meet_host_ranks(const Call& call, Route& taken, bool& is_done) {
  if (call.collective == Collective::scatterv && call.root != roster_.rank)
    co_await follow_short_host_scatter(call, taken, is_done);
  if (!is_done) co_await interrupt_host_ranks(call);
}

}  // namespace unisono::impl
