#include "paths/gpu/collectives.h"
#include <set>
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

constexpr size_t kBounceHalfBytes = 8 * kMiB;

}  // namespace

GpuCollectives::GpuCollectives(GpuResources& resources, const Census& census)
    : resources_(resources),
      roster_(resources.roster),
      layout_(census.layout),
      device_(census.device),
      comm_(census.comm),
      plans_(layout_),
      submissions_(roster_.local_ranks.size()),
      parties_(is_leader() ? layout_.mates.size() : 0) {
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

  if (is_delegate() && (uses_flags() || resources_.watch.stops_streams())) workspace_->flag_pages();
  if (resources_.watch.stops_streams()) workspace_->kernels();
  if (!is_leader() || (roster_.size() == 1 && method_ == Method::one_kernel)) return;
  workspace_->flag_pages();
  if (method_ != Method::nccl_collective) workspace_->kernels();
  if (method_ == Method::plan || method_ == Method::nccl_gathered) workspace_->scratch(plans_.scratch_bytes());
}

// Returns whether the leader may have to be sent something.
bool GpuCollectives::post_submission(bool context_changed) {
  const Call& call = *call_;
  Workspace::Line& line = workspace_->collectives;
  stream_ = line.enter(call, !is_delegate() || (comm_ != nullptr && resources_.nccl.launches_from_own_thread()));
  auto& submission = post_party<Submission>(resources_.lockstep, call, roster_.size());
  submission.stream = stream_;
  submission.handover = line.handover.get();
  submission.needs_time = context_changed;

  const int leader = layout_.mates.front();
  for (size_t side = 0; side < 2; ++side) {
    const std::byte* const pointer = side == 0 ? call.in : call.out;
    const bool on_device = side == 0 ? call.residence.in_on_device : call.residence.out_on_device;
    BufferHandle& buffer = submission.buffers[side];
    addresses_[side] = 0;
    if (!uses_buffer(call, roster_.rank, side)) continue;
    if (on_device && roster_.is_in_this_process(leader)) {
      // Asking would take a lock that the process's ranks contend for.
      buffer.offset = addresses_[side] = address_of(pointer);
      continue;
    }
    const Allocation allocation = find_allocation(pointer);
    addresses_[side] = allocation.address;
    const std::optional<BufferHandle> shared =
        resources_.peers.share(allocation, call.residence.extents[side], leader, true);
    submission.bounced[side] = !shared;
    buffer = shared ? *shared : share_bounce(resources_, line, 2 * kBounceHalfBytes, leader);
    if (!shared) buffer.offset += side * kBounceHalfBytes;
    submission.needs_time |= buffer.is_new;
  }

  // The flags, the scratch and the bounce buffer serve one call at a time, also when the calls are on different
  // streams.
  if (is_delegate() || submission.bounced[0] || submission.bounced[1]) {
    wait_on(stream_, line.finished.get(), is_captured());
  }
  return submission.needs_time;
}

Steps GpuCollectives::receive_parties() {
  for (size_t index = 0; index < parties_.size(); ++index) {
    Party& party = parties_[index];
    const int rank = layout_.mates[index];
    const auto& submission = posted_party<Submission>(resources_.lockstep, roster_.local_rank_of(rank));
    while (!party.receive(*call_, submission, resources_.peers, rank)) co_yield Progress::stuck;
    party.bounced = submission.bounced;
    if (method_ == Method::plan) party.prepare_for_plan(submission, roster_.size(), shape_.blocks);
  }
}

// Returns whether a leader needs time before any stream waits.
bool GpuCollectives::review_submissions() {
  bool needs_time = false;
  any_bounced_ = false;
  for (int index = 0; index < int(submissions_.size()); ++index) {
    const Submission& submission = submissions_[index] = posted_party<Submission>(resources_.lockstep, index);
    any_bounced_ |= submission.bounced[0] || submission.bounced[1];
    needs_time |= submission.needs_time;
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

Steps GpuCollectives::synchronize_ranks(bool has_notices) {
  resources_.lockstep.post();
  while (has_notices && !resources_.peers.exchange()) co_yield Progress::stuck;
  synchronizing_ = true;
  while (!resources_.lockstep.all_posted()) co_yield Progress::stuck;
  synchronizing_ = false;
}

void GpuCollectives::copy_bounced(Buffer buffer, size_t first) {
  const size_t side = buffer == Buffer::input ? 0 : 1;
  for (int block = 0; submission_of(roster_.rank).bounced[side] && block < geometry_.block_count(buffer); ++block) {
    const Geometry::Place place = geometry_.chunk({.buffer = buffer, .block = block}, first, shape_.piece);
    const CUdeviceptr own = addresses_[side] + place.offset;
    const CUdeviceptr slot = address_of(workspace_->collectives.bounce.get()) + side * kBounceHalfBytes +
                             block * shape_.piece * call_->element_size();
    if (place.items != 0)
      copy_on(stream_, side == 0 ? slot : own, side == 0 ? own : slot, place.items * call_->element_size());
  }
}

// One thread makes all the calls, because threads that contend for the driver's lock take half as long again.
void GpuCollectives::gather_streams() {
  const Loan loan(resources_.membership);
  for (const int mate : std::span(process_mates_).subspan(1)) {
    const Submission& submission = submission_of(mate);
    if (is_captured() || submission.stream == stream_) continue;
    record(submission.handover, submission.stream);
    wait_on(stream_, submission.handover);
  }
  if (!uses_flags()) return;

  StreamFlags flags(workspace_->flag_pages());
  const FlagPage::RankFlags& own = resources_.own_flags();
  const FlagPage::RankFlags& leader = resources_.flags_of(layout_.mates.front());
  if (is_captured()) {
    resources_.watch.note_capture();
    flags.write(own.waiting, token_of(call_->number));
    if (is_leader()) {
      for (const int rank : followers()) flags.wait(resources_.flags_of(rank).replay.ready);
    } else {
      flags.ask(own.replay, token_of(call_->number)).wait(own.replay.go);
    }
  } else {
    auto wait = std::make_shared<StreamWait>(workspace_, *call_, &own.arrived, &leader.finished);
    wait->number = call_->number;
    wait->mark = ++rounds_;
    resources_.watch.add(std::move(wait));
    if (is_leader()) {
      flags.count_to(own.arrived, rounds_);
      for (const int rank : followers()) flags.wait(resources_.flags_of(rank).arrived, rounds_);
    } else {
      flags.count_to(own.arrived, rounds_).wait(leader.finished, rounds_);
    }
  }
  flags.enqueue(stream_);
  if (is_leader() && is_captured() && !followers().empty()) compare_replays();
}

void GpuCollectives::compare_replays() {
  const MappedPages& pages = workspace_->flag_pages();
  KernelArguments comparison{};
  comparison.bytes = token_of(call_->number);
  comparison.cancelled = pages.on_device(resources_.flag_page.cancelled);
  comparison.status = pages.on_device(resources_.own_flags().replays_differ);
  comparison.out[0].address = pages.on_device(resources_.own_flags().may_pass);
  for (const int rank : followers()) {
    comparison.in[comparison.ranks++].address = pages.on_device(resources_.flags_of(rank).replay.ready);
    comparison.out[comparison.ranks].address = pages.on_device(resources_.flags_of(rank).may_pass);
  }
  workspace_->kernels().compare_tokens(comparison, stream_);
}

void GpuCollectives::scatter_streams() {
  if (uses_flags() || resources_.watch.stops_streams()) {
    StreamFlags flags(workspace_->flag_pages());
    const FlagPage::RankFlags& own = resources_.own_flags();
    if (is_leader() && is_captured()) {
      for (const int rank : followers()) flags.answer(resources_.flags_of(rank).replay);
    } else if (is_leader() && uses_flags()) {
      flags.count_to(own.finished, rounds_);
    }
    resources_.watch.guard(*workspace_, flags, stream_);
    if (is_captured()) flags.write(own.waiting, 0);
    flags.enqueue(stream_);
  }
  CUevent finished = workspace_->collectives.finished.get();
  record(finished, stream_, is_captured());
  if (is_captured()) return;
  latest_number_.store(call_->number, std::memory_order_relaxed);
  resources_.may_be_busy.store(true, std::memory_order_relaxed);
  const Loan loan(resources_.membership);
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
  static_cast<KernelTerms&>(arguments_) = resources_.kernel_terms(*workspace_, call_->number);
  arguments_.ranks = roster_.size();
  arguments_.bytes = (end - first) * element;
  for (int rank = 0; rank < roster_.size(); ++rank) {
    const Party& party = parties_[rank];
    arguments_.in[rank] = describe(party.call.in, party.bounced[0], info(call_->collective).in);
    arguments_.out[rank] = describe(party.call.out, party.bounced[1], info(call_->collective).out);
  }
  workspace_->kernels().run(*call_, arguments_, stream_);
}

Steps GpuCollectives::work(size_t first, size_t end) {
  if (method_ == Method::one_kernel) co_return launch(first, end);
  const PlanRunner::Tools tools =
      resources_.tools_for(*workspace_, method_, plans_.scratch_bytes(), call_->number, stream_);
  Steps steps = method_ == Method::plan ? plans_.run(parties_, shape_.piece, first, end, tools)
                                        : run_in_one_nccl_call(*call_, method_, addresses_, roster_.size(), tools);
  co_await std::move(steps);
}

Steps GpuCollectives::run(const Call& call, const Route& route, const Topology& topology, size_t longest_block) {
  call_ = &call;
  resources_.counters.add(layout_.count() == 1 ? UNISONO_SHARED_GPU_BYTES : UNISONO_NCCL_BYTES,
                          payload_bytes(call, roster_.size()));
  const bool context_changed = switch_to(resources_.workspaces.of_current_context());
  method_ = route.method;
  // Calls that went ahead tell graphs of their use of the scratch only once there are any.
  if (is_captured() && comm_ != nullptr && resources_.settings.enqueue_ahead && !resources_.watch.has_graphs()) {
    while (resources_.watch.has_collectives()) co_yield Progress::stuck;
  }
  if (method_ == Method::plan) plans_.prepare(call, *route.plan, topology.gpu_plans().domains());
  prepare();
  resources_.lockstep.begin(call);
  co_await synchronize_ranks(post_submission(context_changed));
  const bool needs_time = review_submissions();
  if (is_leader()) co_await receive_parties();
  if (needs_time) co_await synchronize_ranks();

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
  if (call.stream == nullptr) resources_.membership.failure.throw_if_set();
  call_ = nullptr;
}

std::vector<int> GpuCollectives::awaited() const {
  if (call_ == nullptr) return {};
  if (synchronizing_) return resources_.lockstep.missing();
  if (!is_delegate()) return {process_mates_.front()};
  if (std::vector<int> late = resources_.watch.late_ranks(rounds_); !late.empty()) return late;
  return is_leader() ? layout_.leaders : std::vector{delegates_.front()};
}

}  // namespace unisono::impl
