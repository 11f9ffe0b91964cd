#include "paths/gpu/collectives.h"
#include <set>
#include "cuda/nccl/collectives.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

constexpr size_t kBounceHalfBytes = 8 * kMiB;
constexpr uint32_t kBothPhases = 0b11;

template <class SomeCall>
auto arrays_of(SomeCall& call) {
  return std::array{&call.in_blocks.counts, &call.in_blocks.offsets, &call.out_blocks.counts, &call.out_blocks.offsets};
}

}  // namespace

GpuCollectives::GpuCollectives(const GpuWiring& wiring, GpuLayout layout, const CUuuid& device, Nccl& nccl,
                               NcclComm* comm)
    : wiring_(wiring),
      roster_(wiring.membership.roster),
      layout_(std::move(layout)),
      device_(device),
      nccl_(nccl),
      comm_(comm),
      plans_(layout_, roster_.rank),
      imports_(is_leader() ? layout_.mates.size() : 0),
      submissions_(roster_.local_ranks.size()),
      parties_(imports_.size()) {
  std::set<std::pair<int, uint64_t>> seen;
  for (const int rank : roster_.local_ranks) {
    const uint64_t process = roster_.member(rank).process;
    const bool is_first = seen.emplace(layout_.gpu_of[rank], process).second;
    host_has_threads_ |= !is_first;
    if (layout_.gpu_of[rank] != layout_.gpu_of[roster_.rank]) continue;
    if (is_first) delegates_.push_back(rank);
    if (process == roster_.member(roster_.rank).process) process_mates_.push_back(rank);
  }
}

// Returns whether it is another than the last call's.
bool GpuCollectives::switch_to(std::shared_ptr<Workspace> workspace) {
  if (workspace == workspace_) return false;
  if (bytes_of(workspace->device_uuid) != bytes_of(device_)) {
    fail(UNISONO_UNSUPPORTED, "this rank's earlier calls ran on another GPU. Create a communicator for each.");
  }
  if (workspace_ && workspace_->context.alive()) {
    check(driver().cuEventSynchronize(workspace_->collectives.finished.get()), "wait for the previous collective");
  }
  workspace_ = std::move(workspace);
  return true;
}

void GpuCollectives::prepare() {
  const Call& call = *call_;
  shape_ = method_ == Method::plan ? plans_.shape() : PlanRunner::Shape{.piece = SIZE_MAX / 2};
  geometry_.prepare(call, roster_.size(), shape_.blocks, call.element_size());

  if (is_delegate() && uses_flags()) workspace_->flag_pages();
  if (!is_leader() || method_ == Method::nccl_collective || (roster_.size() == 1 && method_ == Method::one_kernel))
    return;
  workspace_->flag_pages();
  workspace_->kernels();
  if (method_ == Method::plan) workspace_->scratch(plans_.scratch_bytes());
}

void GpuCollectives::post_submission(bool context_changed) {
  const Call& call = *call_;
  Workspace::Line& line = workspace_->collectives;
  // NCCL enqueues from a thread of its own.
  stream_ = line.enter(call, !is_delegate() || comm_ != nullptr);
  auto& [submission, changes] = *new (wiring_.lockstep.outbox(Lockstep::kAreaBytes)) FullSubmission{};
  submission = {.stream = stream_, .handover = line.handover.get(), .count = call.count, .in_place = call.in_place};
  if (call.custom != nullptr) submission.factor = call.custom->factor;

  exports_.retire_freed(changes);
  const bool near_leader = process_mates_.front() == layout_.mates.front();
  for (size_t side = 0; side < 2; ++side) {
    // A broadcast's one buffer is only read on the root, and only written elsewhere.
    const bool unused = call.collective == Collective::broadcast && (roster_.rank == call.root) != (side == 0);
    const std::byte* const pointer = side == 0 ? call.in : call.out;
    const bool on_device = side == 0 ? call.residence.in_on_device : call.residence.out_on_device;
    Allocation allocation;
    if (!unused && near_leader && on_device) {
      allocation.address = address_of(pointer);  // Asking would take a lock that the process's ranks contend for.
    } else if (!unused) {
      allocation = find_allocation(pointer);
    }
    addresses_[side] = allocation.address;
    BufferHandle& buffer = submission.buffers[side];
    buffer = near_leader || allocation.address == 0
                 ? BufferHandle{.offset = allocation.address}
                 : exports_.share(allocation, line.bounce, 2 * kBounceHalfBytes, is_captured(), changes);
    if (!buffer.bounced) continue;
    buffer.offset = side * kBounceHalfBytes;
    line.bounce_bytes = 2 * kBounceHalfBytes;
  }
  submission.needs_time = context_changed || changes.any();

  auto* numbers = reinterpret_cast<size_t*>(wiring_.lockstep.outbox(Lockstep::kAreaBytes) + sizeof(FullSubmission));
  for (size_t index = 0; const size_t* const* array : arrays_of(call)) {
    submission.has_array[index++] = *array != nullptr;
    if (*array != nullptr) numbers = std::copy_n(*array, roster_.size(), numbers);
  }

  // The flags, the scratch and the bounce buffer serve one call at a time, also when the calls are on different
  // streams.
  if (is_delegate() || submission.buffers[0].bounced || submission.buffers[1].bounced) {
    wait_on(stream_, line.finished.get(), is_captured());
  }
}

void GpuCollectives::receive_party(Party& party, int rank, const FullSubmission& full) {
  const Submission& submission = full.submission;
  Workspace::Line& line = workspace_->collectives;
  ImportTable& imports = imports_[&party - parties_.data()];
  const uint64_t process = roster_.member(rank).process;
  if (submission.needs_time) imports.apply(full.changes, process, line.finished.get());

  party.call = *call_;
  party.call.count = submission.count;
  party.call.in = pointer_to(imports.resolve(submission.buffers[0], workspace_->context));
  party.call.out = pointer_to(imports.resolve(submission.buffers[1], workspace_->context));
  party.bounced = {submission.buffers[0].bounced, submission.buffers[1].bounced};
  if (method_ != Method::plan) return;
  if (call_->collective == Collective::broadcast) {
    party.call.in = party.call.out = pointer_to(address_of(party.call.in) | address_of(party.call.out));
    party.bounced.fill(party.bounced[0] || party.bounced[1]);
  }
  // Through bounce buffers, input and output are apart after all.
  party.call.in_place = submission.in_place && party.call.in == party.call.out;
  party.factor = submission.factor;
  const auto* const numbers = reinterpret_cast<const size_t*>(&full + 1);
  party.arrays.assign(numbers, numbers + std::ranges::count(submission.has_array, true) * roster_.size());
  const size_t* next = party.arrays.data();
  for (size_t index = 0; const size_t** array : arrays_of(party.call)) {
    *array = submission.has_array[index++] ? std::exchange(next, next + roster_.size()) : nullptr;
  }
  party.geometry.prepare(party.call, roster_.size(), shape_.blocks, call_->element_size());
}

// Returns whether a leader needs time before any stream waits.
bool GpuCollectives::review_submissions() {
  const auto full_submission = [&](int index) -> const FullSubmission& {
    return *reinterpret_cast<const FullSubmission*>(wiring_.lockstep.inbox(index, Lockstep::kAreaBytes));
  };
  bool needs_time = false;
  any_bounced_ = false;
  for (int index = 0; index < int(submissions_.size()); ++index) {
    const Submission& submission = submissions_[index] = full_submission(index).submission;
    any_bounced_ |= submission.buffers[0].bounced || submission.buffers[1].bounced;
    needs_time |= submission.needs_time;
  }
  for (size_t party = 0; party < parties_.size(); ++party) {
    receive_party(parties_[party], layout_.mates[party], full_submission(roster_.local_rank_of(layout_.mates[party])));
  }
  // Other hosts cannot know of a bounce buffer here, so with them the pieces always fit one.
  if (any_bounced_ || (layout_.count() > 1 && layout_.largest > 1)) {
    const CollectiveInfo& collective = info(call_->collective);
    const size_t blocks = std::max({block_count(collective.in, roster_.size()),
                                    block_count(collective.out, roster_.size()), size_t(shape_.blocks)});
    shape_.piece = std::min(shape_.piece, round_down(kBounceHalfBytes / blocks / call_->element_size(), kVectorBytes));
  }
  return needs_time;
}

Steps GpuCollectives::synchronize_ranks() {
  wiring_.lockstep.post();
  synchronizing_ = true;
  while (!wiring_.lockstep.all_posted()) co_yield Progress::stuck;
  synchronizing_ = false;
}

void GpuCollectives::copy_bounced(Buffer buffer, size_t first) {
  const size_t side = buffer == Buffer::input ? 0 : 1;
  const BufferHandle& handle = submission_of(roster_.rank).buffers[side];
  for (int block = 0; handle.bounced && block < geometry_.block_count(buffer); ++block) {
    const Geometry::Place place = geometry_.chunk({.buffer = buffer, .block = block}, first, shape_.piece);
    const CUdeviceptr own = addresses_[side] + place.offset;
    const CUdeviceptr slot =
        address_of(workspace_->collectives.bounce.get()) + handle.offset + block * shape_.piece * call_->element_size();
    if (place.items != 0)
      copy_on(stream_, side == 0 ? slot : own, side == 0 ? own : slot, place.items * call_->element_size());
  }
}

// One thread makes all the calls, because threads that contend for the driver's lock take half as long again.
void GpuCollectives::gather_streams() {
  const Loan loan(wiring_.membership);
  for (const int mate : std::span(process_mates_).subspan(1)) {
    const Submission& submission = submission_of(mate);
    if (is_captured() || submission.stream == stream_) continue;
    record(submission.handover, submission.stream);
    wait_on(stream_, submission.handover);
  }
  if (!uses_flags()) return;

  StreamFlags flags(workspace_->flag_pages());
  const FlagPage::RankFlags& own = flags_of(roster_.rank);
  const uint32_t token = token_of(call_->number);
  if (is_captured() || layout_.count() > 1) flags.write(own.waiting, token);
  if (is_leader()) {
    for (const int rank : followers())
      is_captured() ? flags.wait(flags_of(rank).replay.ready) : flags.wait(flags_of(rank).ready, phase_);
  } else if (is_captured()) {
    flags.ask(own.replay, token).wait(own.replay.go);
  } else {
    flags.write(own.ready.value, phase_).wait(flags_of(layout_.mates.front()).done, phase_);
  }
  flags.enqueue(stream_);
  if (!is_leader() || !is_captured() || followers().empty()) return;

  const MappedPages& pages = workspace_->flag_pages();
  KernelArguments comparison{.bytes = token,
                             .cancelled = pages.on_device(wiring_.flag_page.cancelled),
                             .out = {{pages.on_device(own.replays_differ), 0}}};
  for (const int rank : followers())
    comparison.in[comparison.ranks++].address = pages.on_device(flags_of(rank).replay.ready);
  workspace_->kernels().compare_tokens(comparison, stream_);
}

void GpuCollectives::scatter_streams() {
  if (uses_flags()) {
    StreamFlags flags(workspace_->flag_pages());
    const FlagPage::RankFlags& own = flags_of(roster_.rank);
    if (is_leader() && is_captured()) {
      for (const int rank : followers()) flags.answer(flags_of(rank).replay);
    } else if (is_leader() && !followers().empty()) {
      flags.write(own.done.value, phase_);
    }
    if (is_captured() || layout_.count() > 1) flags.write(own.waiting, 0);
    flags.enqueue(stream_);
  }
  CUevent finished = workspace_->collectives.finished.get();
  record(finished, stream_, is_captured());
  if (is_captured()) return;
  phase_ ^= kBothPhases;
  const Loan loan(wiring_.membership);
  for (const int mate : std::span(process_mates_).subspan(1)) {
    if (submission_of(mate).stream != stream_) wait_on(submission_of(mate).stream, finished);
  }
}

void GpuCollectives::launch(size_t first, size_t end) {
  const size_t element = call_->element_size();
  if (end == first) return;
  if (roster_.size() == 1) {
    const bool moves = addresses_[0] != addresses_[1] && addresses_[0] != 0 && addresses_[1] != 0;
    return moves ? copy_on(stream_, addresses_[1], addresses_[0], end * element) : void();
  }
  const auto describe = [&](const void* base, bool bounced, Extent extent) -> DeviceBuffer {
    if (base == nullptr) return {0, 0};
    const size_t stride = extent == Extent::block_per_rank ? (bounced ? shape_.piece : call_->count) * element : 0;
    return {address_of(base) + (bounced ? 0 : first * element), stride};
  };
  arguments_.ranks = roster_.size();
  arguments_.bytes = (end - first) * element;
  arguments_.cancelled = workspace_->flag_pages().on_device(wiring_.flag_page.cancelled);
  for (int rank = 0; rank < roster_.size(); ++rank) {
    const Party& party = parties_[rank];
    arguments_.in[rank] = describe(party.call.in, party.bounced[0], info(call_->collective).in);
    arguments_.out[rank] = describe(party.call.out, party.bounced[1], info(call_->collective).out);
  }
  workspace_->kernels().run(*call_, arguments_, stream_);
}

Steps GpuCollectives::work(size_t first, size_t end) {
  if (method_ == Method::plan) {
    const PlanRunner::Tools tools{workspace_->kernels(),
                                  workspace_->scratch(plans_.scratch_bytes()),
                                  workspace_->flag_pages().on_device(wiring_.flag_page.cancelled),
                                  nccl_,
                                  comm_,
                                  stream_};
    co_await plans_.run(parties_, shape_.piece, first, end, tools);
  } else if (method_ == Method::one_kernel) {
    launch(first, end);
  } else if (end != 0) {
    nccl_.submit(is_captured(), [&](const NcclApi& api) {
      return enqueue_nccl_collective(api, *call_, addresses_[0], addresses_[1], comm_, stream_);
    });
    co_await nccl_.settle(comm_);
  }
}

Steps GpuCollectives::run(const Call& call, const Route& route, const Topology& topology, size_t longest_block,
                          Workspaces& workspaces, const HostGather& gather) {
  call_ = &call;
  wiring_.counters.add(layout_.count() == 1 ? UNISONO_SHARED_GPU_BYTES : UNISONO_NCCL_BYTES,
                       payload_bytes(call, roster_.size()));
  const bool context_changed = switch_to(workspaces.of_current_context());
  method_ = route.method;
  if (method_ == Method::plan) co_await plans_.prepare(call, *route.plan, topology.gpu_plans().domains(), gather);
  prepare();
  wiring_.lockstep.begin(call);
  post_submission(context_changed);
  co_await synchronize_ranks();
  if (review_submissions()) co_await synchronize_ranks();

  const size_t longest = divide_up(longest_block, shape_.blocks);
  const size_t chunk = any_bounced_ ? shape_.piece : std::max<size_t>(1, longest);
  for (size_t first = 0; first == 0 || first < longest; first += chunk) {
    copy_bounced(Buffer::input, first);
    if (host_has_threads_ && any_bounced_) co_await synchronize_ranks();
    if (is_delegate()) gather_streams();
    if (is_leader()) co_await work(first, std::min(longest, first + chunk));
    if (is_delegate()) scatter_streams();
    if (host_has_threads_) co_await synchronize_ranks();
    copy_bounced(Buffer::output, first);
  }
  if (any_bounced_) record(workspace_->collectives.finished.get(), stream_, is_captured());
  co_await workspace_->collectives.leave(call, stream_);
  // A failure lets the stream finish without a result.
  if (call.stream == nullptr) wiring_.membership.failure.throw_if_set();
}

std::vector<int> GpuCollectives::awaited() const {
  if (synchronizing_) return wiring_.lockstep.missing();
  if (!is_delegate()) return {process_mates_.front()};
  std::vector<int> late;
  const uint32_t done = flags_of(delegates_.front()).done.value;
  std::ranges::copy_if(std::span(delegates_).subspan(1), std::back_inserter(late),
                       [&](int rank) { return flags_of(rank).ready.value == done; });
  if (!late.empty()) return late;
  return is_leader() ? layout_.leaders : std::vector{delegates_.front()};
}

bool GpuCollectives::kernel_may_be_running() const {
  const uint32_t done = flags_of(delegates_.front()).done.value;
  const auto all = [](std::span<const int> ranks, const auto& has_arrived) {
    return ranks.size() > 1 && std::ranges::all_of(ranks.subspan(1), has_arrived);
  };
  return all(delegates_, [&](int rank) { return flags_of(rank).ready.value != done; }) ||
         all(layout_.mates, [&](int rank) { return flags_of(rank).replay.ready.value != 0; });
}

void GpuCollectives::release_streams() const {
  for (const int rank : layout_.mates) {
    flags_of(rank).ready.released = flags_of(rank).done.released = 1;
    flags_of(rank).replay.release();
  }
}

}  // namespace unisono::impl
