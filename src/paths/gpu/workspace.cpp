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

// An address can be registered only once, so each workspace takes another one for the pages.
const MappedPages& Workspace::pages_of(void* part, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = shared_pages_.find(part); known != shared_pages_.end()) return known->second;
  return shared_pages_.try_emplace(part, map_again(part, bytes), bytes, part).first->second;
}

const MappedPages& Workspace::flag_pages() {
  std::call_once(flags_mapped_, [&] { flag_pages_ = &pages_of(&flag_page_, FlagPage::bytes_for(local_ranks_)); });
  return *flag_pages_;
}

const Kernels& Workspace::kernels() {
  std::call_once(kernels_loaded_, [&] { lane_ = (kernels_ = Kernels::of_current_context())->take_lane(); });
  return *kernels_;
}

uint32_t Workspace::lane() {
  kernels();
  return *lane_;
}

CUdeviceptr Workspace::table_copy() {
  const TableLayout longest(std::min(local_ranks_, kMostGpuRanks), true, Pattern::trades);
  const std::scoped_lock lock(mutex_);
  if (!table_copy_) table_copy_ = allocate_device_memory(longest.end);
  return address_of(table_copy_.get());
}

RingCopier& Workspace::ring_copier() {
  const std::scoped_lock lock(mutex_);
  return ring_copier_ ? *ring_copier_ : ring_copier_.emplace();
}

void Workspace::prepare_to_go_ahead() {
  flag_pages();
  kernels();
  table_copy();
}

void Workspace::trap(const std::atomic<uint32_t>& word) noexcept {
  try {
    const ContextScope scope(context.handle);
    const Stream stream = create_stream();
    kernels().trap_if(flag_pages().on_device(word), stream.get());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the context has ended already.
  }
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
