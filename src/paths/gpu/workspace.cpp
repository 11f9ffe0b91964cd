#include "paths/gpu/workspace.h"

namespace unisono::impl {

void Workspace::Line::join(CUstream waiter, CUstream awaited) const {
  record(handover.get(), awaited);
  wait_on(waiter, handover.get());
}

CUstream Workspace::Line::enter(const Call& call, bool for_other_threads) const {
  auto* const stream = static_cast<CUstream>(call.stream);
  const bool is_default = stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  if (stream != nullptr && !(for_other_threads && is_default)) return stream;
  join(own_stream.get(), stream == nullptr ? CU_STREAM_LEGACY : stream);
  return own_stream.get();
}

Steps Workspace::Line::leave(const Call& call, CUstream stream) const {
  if (call.stream == nullptr) {
    record(finished.get(), stream);
    co_await completion_of(finished.get());
  } else if (call.stream != stream) {
    join(static_cast<CUstream>(call.stream), stream);
  }
}

Workspace::Workspace(FlagPage& flag_page, int local_ranks) : flag_page_(flag_page), local_ranks_(local_ranks) {
  check(driver().cuCtxGetDevice(&device), "get the context's GPU");
  check(driver().cuDeviceGetUuid(&device_uuid, device), "identify the GPU");
}

// An address can be registered only once, so each workspace takes another one for the page.
const MappedPages& Workspace::flag_pages() {
  std::call_once(flags_mapped_, [&] {
    const size_t bytes = FlagPage::bytes_for(local_ranks_);
    flag_pages_.emplace(map_again(&flag_page_, bytes), bytes, &flag_page_);
  });
  return *flag_pages_;  // NOLINT(bugprone-unchecked-optional-access): set just above.
}

const Kernels& Workspace::kernels() {
  if (!kernels_) kernels_ = Kernels::of_current_context();
  return *kernels_;
}

CUdeviceptr Workspace::scratch(size_t bytes) {
  if (!scratch_) {
    scratch_ = allocate_device_memory(bytes);
    scratch_bytes_ = bytes;
  }
  return address_of(scratch_.get());
}

std::shared_ptr<Workspace> Workspaces::of_current_context() {
  const ContextIdentity context = ContextIdentity::current();
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<Workspace>& workspace : workspaces_) {
    if (workspace->context.id == context.id) return workspace;
  }
  std::erase_if(workspaces_, [](const auto& workspace) { return !workspace->context.alive(); });
  return workspaces_.emplace_back(make_in_context<Workspace>(flag_page_, local_ranks_));
}

std::vector<std::shared_ptr<Workspace>> Workspaces::all() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(workspaces_, [](const auto& workspace) { return !workspace->context.alive(); });
  return workspaces_;
}

}  // namespace unisono::impl
