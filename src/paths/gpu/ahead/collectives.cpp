#include "paths/gpu/ahead/collectives.h"

#include "engine/executor.h"

namespace unisono::impl {
namespace {

size_t longest_own_block(const Call& call, int ranks) {
  size_t longest = call.count;
  for (const size_t* counts : {call.in_blocks.counts, call.out_blocks.counts}) {
    if (counts != nullptr) longest = std::max(longest, *std::max_element(counts, counts + ranks));
  }
  return longest;
}

// Only a call whose lengths no rank knows in full may have work that the leader cannot see.
bool needs_kernel(const Call& call, int ranks) {
  const CollectiveInfo& collective = info(call.collective);
  return collective.in != Extent::none &&
         (collective.lengths == Lengths::pairwise || longest_own_block(call, ranks) != 0);
}

bool is_scaled(const Call& call) { return call.signature.op == kScaledSumCode; }

bool has_transfer(const Call& call, int sender, int receiver) {
  const Root root = info(call.collective).root;
  return (root != Root::has_the_input || sender == call.root) &&
         (root != Root::has_the_output || receiver == call.root);
}

}  // namespace

class AheadCollectives::CollectiveLaunch final : public LaunchQueue::Entry {
 public:
  struct Side {
    CUdeviceptr own = 0;      // The caller's buffer.
    CUdeviceptr address = 0;  // That, or its place in the bounce buffer.
    bool is_pageable = false;
  };

  CollectiveLaunch(AheadCollectives& owner, const Call& call) : Entry(owner.queue_), owner_(owner), call_(call) {
    links = {kCollectives};
  }

  Steps enqueue() override { return in_context(call_.residence.context, owner_.enqueue(*this, call_)); }
  // A direct one's host half may be over first.
  void end_call() override {
    if (!is_direct || --halves_left_ == 0) leave();
  }

  GpuRoute route{};
  std::shared_ptr<StreamWait> wait;
  std::array<Side, 2> sides;
  std::array<BufferHandle, 2> handles;

 private:
  AheadCollectives& owner_;
  const Call& call_;
  std::atomic<int> halves_left_ = 2;
};

void AheadCollectives::prepare(Call& call, const std::optional<GpuRoute>& route) {
  const auto launch = std::make_shared<CollectiveLaunch>(*this, call);
  launch->may_use_common_nccl = resources_.census == nullptr || !is_shared();
  launch->enter(*call.enqueueing);
  call.enqueueing->launch = launch;
  if (!route || call.stream == nullptr || !launch->may_be_direct()) return;
  plan(*launch, call, *route);
  launch->is_direct = true;
}

Steps AheadCollectives::wait_for_earlier_launches(const Call& call) const {
  if (call.enqueueing == nullptr || !call.enqueueing->launch) co_return;
  auto& launch = static_cast<CollectiveLaunch&>(*call.enqueueing->launch);
  launch.may_use_common_nccl = resources_.census != nullptr && !is_shared();
  while (!launch.is_first()) co_yield Progress::stuck;
}

void AheadCollectives::plan(CollectiveLaunch& launch, const Call& call, const GpuRoute& route) {
  const Roster& roster = resources_.roster;
  const std::shared_ptr<Workspace> workspace = resources_.workspaces.of_current_context();
  if ((workspace_ && workspace != workspace_) || bytes_of(workspace->device_uuid) != bytes_of(census().device))
    fail(UNISONO_UNSUPPORTED, "this rank's earlier calls ran in another CUDA context. Create a communicator for each.");
  workspace_ = workspace;
  FlagPage::RankFlags& own = resources_.own_flags();
  launch.route = route;
  launch.wait = std::make_shared<StreamWait>(workspace, call, &own.arrived, &own.passed);
  find_buffers(launch, call);
  // Every write costs a stream a microsecond, so where nothing follows the work, its end stands for the call's.
  if (!resources_.watch.stops_streams() && launch.wait->bounces.empty())
    launch.wait->ended = &resources_.flags_of(is_shared() ? 0 : roster.rank).finished;
  if (is_shared() && is_leader() && needs_kernel(call, roster.size()))
    launch.wait->slot =
        workspace->slots.take(TableLayout(roster.size(), is_scaled(call), pattern_of(call.collective)).end);
  launch.wait->mark = ++launches_;
  resources_.watch.add(launch.wait);
  resources_.counters.add(is_shared() ? UNISONO_SHARED_GPU_BYTES : UNISONO_NCCL_BYTES,
                          payload_bytes(call, roster.size()));
}

void AheadCollectives::find_buffers(CollectiveLaunch& launch, const Call& call) {
  const int rank = resources_.roster.rank;
  const auto [in_bytes, out_bytes] = call.residence.extents;
  const bool is_one_buffer = call.in == call.out && in_bytes == out_bytes && uses_buffer(call, rank, 0) &&
                             uses_buffer(call, rank, 1) && info(call.collective).lengths == Lengths::equal;
  const auto share = [&](const Allocation& allocation, size_t bytes) {
    return resources_.peers.share(allocation, bytes, is_shared() ? 0 : rank, false);
  };
  std::array<size_t, 2> bounced{};
  launch.sides = {};
  launch.handles = {};
  for (size_t side = 0; side < (is_one_buffer ? 1 : 2); ++side) {
    if (!uses_buffer(call, rank, side)) continue;
    const std::byte* const pointer = side == 0 ? call.in : call.out;
    const Allocation allocation = find_allocation(pointer);
    const bool is_pageable = allocation.kind == MemoryKind::pageable;
    launch.sides[side] = {is_pageable ? address_of(pointer) : allocation.address, allocation.address, is_pageable};
    const std::optional<BufferHandle> handle = share(allocation, call.residence.extents[side]);
    launch.handles[side] = handle.value_or(BufferHandle{});
    bounced[side] = handle ? 0 : round_up(call.residence.extents[side], kCacheLine);
  }
  if (bounced[0] + bounced[1] != 0) launch.wait->bounces = {bounce_.take(bounced[0] + bounced[1])};
  for (size_t side = 0; side < 2; ++side) {
    if (bounced[side] == 0) continue;
    launch.sides[side].address = launch.wait->bounces.front()->address() + side * bounced[0];
    const std::optional<BufferHandle> handle =
        share(find_allocation(pointer_to(launch.sides[side].address)), bounced[side]);
    if (!handle) fail(UNISONO_UNSUPPORTED, "CUDA cannot share memory between processes on this system");
    launch.handles[side] = *handle;
  }
  if (is_one_buffer) std::tie(launch.sides[1], launch.handles[1]) = std::tie(launch.sides[0], launch.handles[0]);
}

Steps AheadCollectives::enqueue(CollectiveLaunch& launch, const Call& call) {
  const FlagPage::RankFlags& own = resources_.own_flags();
  const uint64_t mark = launch.wait->mark;
  Workspace::Line& line = workspace_->collectives;
  CUstream stream = line.enter(call, !is_shared() && resources_.nccl.launches_from_own_thread());
  StreamFlags flags(workspace_->flag_pages());
  // The counters, the scratch and the bounce buffer serve one call at a time. A graph may be using the scratch.
  const Counter* const earlier_end = std::exchange(latest_end_, launch.wait->ended);
  if (const uint64_t id = identity_of(stream); std::exchange(latest_stream_, id) != id && earlier_end != nullptr)
    flags.wait(*earlier_end, mark - 1);
  const Method method = launch.route.route.method;
  const bool shares_scratch =
      (method == Method::plan || method == Method::nccl_gathered) && resources_.watch.has_graphs();
  if (shares_scratch) wait_on(stream, line.finished.get());
  const auto& [input, output] = launch.sides;
  if (input.address != input.own) {
    flags.enqueue(stream);
    copy_on(stream, input.address, input.own, call.residence.extents[0]);
  }

  flags.count_to(own.arrived, mark);
  if (!is_shared()) {
    flags.wait(own.agreed, mark).enqueue(stream);
    co_await call_nccl(launch, call, stream);
    flags.count_to(own.finished, mark);
  } else if (is_leader()) {
    for (const int rank : std::span(census().layout.mates).subspan(1))
      flags.wait(resources_.flags_of(rank).arrived, mark);
    const Clock::time_point deadline = Clock::now() + PeerHabit::kLongestSpin;
    while (own.agreed.value() < mark && habit_.is_prompt() && Clock::now() < deadline) co_yield Progress::stuck;
    const bool is_agreed = own.agreed.value() >= mark;
    habit_.note(is_agreed);
    flags.wait(own.agreed, mark);
    if (launch.wait->slot.data() != nullptr) {
      flags.enqueue(stream);
      launch_kernel(launch, call, is_agreed, stream);
    }
    flags.count_to(own.finished, mark);
  } else {
    flags.wait(resources_.flags_of(0).finished, mark);
  }
  if (output.address != output.own) {
    flags.enqueue(stream);
    copy_back(launch, call, stream);
  }
  resources_.watch.guard(*workspace_, flags, stream);
  if (launch.wait->ended == &own.passed) flags.count_to(own.passed, mark);
  flags.enqueue(stream);
  if (shares_scratch) record(line.finished.get(), stream);
  if (call.stream != nullptr && call.stream != stream) line.join(static_cast<CUstream>(call.stream), stream);
  resources_.may_be_busy.store(true, std::memory_order_relaxed);
  if (call.whole == nullptr) launch.leave();
}

// By a kernel, which a failure cancels.
void AheadCollectives::copy_back(const CollectiveLaunch& launch, const Call& call, CUstream stream) const {
  const CollectiveLaunch::Side& output = launch.sides[1];
  const auto copy = [&](size_t offset, size_t bytes) {
    if (bytes == 0) return;
    if (output.is_pageable) return copy_on(stream, output.own + offset, output.address + offset, bytes);
    KernelArguments arguments{resources_.kernel_terms(*workspace_, 0)};
    arguments.status = 0;
    arguments.ranks = 1;
    arguments.bytes = bytes;
    arguments.in[0] = {output.address + offset, bytes};
    arguments.out[0] = {output.own + offset, 0};
    workspace_->kernels().copy(arguments, stream);
  };
  if (call.out_blocks.offsets == nullptr) return copy(0, call.residence.extents[1]);
  for (int block = 0; block < resources_.roster.size(); ++block)
    copy(call.out_blocks.offsets[block] * call.element_size(), call.out_blocks.counts[block] * call.element_size());
}

void AheadCollectives::launch_kernel(const CollectiveLaunch& launch, const Call& call, bool is_agreed,
                                     CUstream stream) const {
  const PinnedSlots::Slot& table = launch.wait->slot;
  KernelArguments arguments{resources_.kernel_terms(*workspace_, 0)};
  arguments.ranks = resources_.roster.size();
  arguments.scales_each = is_scaled(call);
  if (is_agreed && !arguments.scales_each && pattern_of(call.collective) < Pattern::reduce_scatterv) {
    read_table(table.data(), arguments);
  } else {
    // Blocks that the leader does not know of may need the whole GPU.
    const bool knows_all = info(call.collective).lengths != Lengths::pairwise ||
                           (call.collective != Collective::all_to_allv && call.root == 0);
    arguments.bytes =
        knows_all ? std::max<size_t>(1, longest_own_block(call, arguments.ranks) * call.element_size()) : 1024 * kMiB;
    arguments.table = table.pages().on_device(*table.data());
    arguments.table_copy = workspace_->table_copy();
  }
  workspace_->kernels().run(call, arguments, stream);
}

Steps AheadCollectives::call_nccl(const CollectiveLaunch& launch, const Call& call, CUstream stream) {
  const auto& [route, topology] = launch.route;
  const int ranks = resources_.roster.size();
  if (!plans_) plans_.emplace(census().layout);
  const PlanRunner::Tools tools = resources_.tools_for(*workspace_, route.method, plans_->scratch_bytes(), 0, stream);
  const std::array buffers{launch.sides[0].address, launch.sides[1].address};
  if (route.method != Method::plan) return run_in_one_nccl_call(call, route.method, buffers, ranks, tools);

  plans_->prepare(call, *route.plan, topology->gpu_plans().domains());
  const PlanRunner::Shape& shape = plans_->shape();
  Call& own = own_party_.call = call;
  own.in = pointer_to(buffers[0]);
  own.out = pointer_to(buffers[1]);
  if (call.collective == Collective::broadcast) own.in = own.out = pointer_to(buffers[0] | buffers[1]);
  own.in_place = call.in_place && own.in == own.out;
  if (call.custom != nullptr) own_party_.factor = call.custom->factor;
  own_party_.geometry.prepare(own, ranks, shape.blocks, call.element_size());
  return plans_->run({&own_party_, 1}, shape.piece, 0, divide_up(longest_own_block(call, ranks), shape.blocks), tools);
}

// Each rank answers for what is sent to it. The leader only must not go on.
bool AheadCollectives::have_lengths_matched(const Call& call) const {
  const Roster& roster = resources_.roster;
  const auto length = [&](int rank, size_t which, int other) {
    const auto& post = posted_party<PartyPost>(resources_.lockstep, rank);
    const size_t* const counts = post.array(which, roster.size());
    return counts != nullptr ? counts[other] : post.count;
  };
  bool all_match = true;
  for (int receiver = roster.rank; receiver < (is_leader() ? roster.size() : roster.rank + 1); ++receiver) {
    for (int sender = 0; sender < roster.size(); ++sender) {
      if (!has_transfer(call, sender, receiver)) continue;
      const size_t sent = length(sender, 0, receiver);
      const size_t expected = length(receiver, 2, sender);
      if (sent != expected && receiver == roster.rank)
        throw length_mismatch(resources_.membership, call, sender, sent, expected);
      all_match &= sent == expected;
    }
  }
  return all_match;
}

void AheadCollectives::fill_table(const CollectiveLaunch& launch, const Call& call) const {
  const CollectiveInfo& collective = info(call.collective);
  KernelArguments arguments{};
  arguments.pattern = pattern_of(call.collective);
  arguments.ranks = resources_.roster.size();
  arguments.bytes = call.block_bytes();
  const bool has_transfers = arguments.pattern >= Pattern::reduce_scatterv;
  const auto describe_buffer = [&](const void* base, Extent extent) -> DeviceBuffer {
    const bool has_stride = base != nullptr && extent == Extent::block_per_rank && !has_transfers;
    return {address_of(base), has_stride ? call.block_bytes() : 0};
  };
  std::vector<Factor> factors;
  std::vector<DeviceTransfer> transfers;
  for (int sender = 0; sender < arguments.ranks; ++sender) {
    const Party& from = parties_[sender];
    arguments.in[sender] = describe_buffer(from.call.in, collective.in);
    arguments.out[sender] = describe_buffer(from.call.out, collective.out);
    if (is_scaled(call)) factors.push_back(from.factor);
    for (int receiver = 0; has_transfers && receiver < arguments.ranks; ++receiver) {
      DeviceTransfer& transfer = transfers.emplace_back();
      if (!has_transfer(call, sender, receiver)) continue;
      const Party& to = parties_[receiver];
      const Geometry::Place source = from.geometry.of(input(receiver));
      transfer = {address_of(from.call.in) + source.offset,
                  address_of(to.call.out) + to.geometry.of(output(sender)).offset, source.items * call.element_size()};
    }
  }
  write_table(launch.wait->slot.data(), arguments, factors, transfers);
}

Steps AheadCollectives::agree_on_shared_gpu(CollectiveLaunch& launch, const Call& call) {
  Lockstep& lockstep = resources_.lockstep;
  const int ranks = resources_.roster.size();
  lockstep.begin(call);
  post_party<PartyPost>(lockstep, call, ranks).buffers = launch.handles;
  lockstep.post();
  if (launch.handles[0].is_new || launch.handles[1].is_new) {
    while (!resources_.peers.exchange()) co_yield Progress::stuck;
  }
  synchronizing_ = true;
  while (!lockstep.all_posted()) co_yield Progress::stuck;
  synchronizing_ = false;
  while (info(call.collective).lengths == Lengths::pairwise && !have_lengths_matched(call)) co_yield Progress::stuck;
  if (launch.wait->slot.data() == nullptr) co_return;

  parties_.resize(ranks);
  const bool needs_geometry = is_scaled(call) || pattern_of(call.collective) >= Pattern::reduce_scatterv;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto& post = posted_party<PartyPost>(lockstep, rank);
    while (!parties_[rank].receive(call, post, resources_.peers, rank)) co_yield Progress::stuck;
    if (needs_geometry) parties_[rank].prepare_for_plan(post, ranks, 1);
  }
  fill_table(launch, call);
}

Steps AheadCollectives::run(const Call& call, GpuRoute route, std::function<Steps()> agree) {
  auto& launch = static_cast<CollectiveLaunch&>(*call.enqueueing->launch);
  if (!launch.is_direct) {
    while (!call.enqueueing->has_turn()) co_yield Progress::stuck;
    co_await wait_for_earlier_launches(call);
    plan(launch, call, route);
  }
  Steps agreement = is_shared() ? agree_on_shared_gpu(launch, call) : agree();
  co_await std::move(agreement);
  launch.wait->number = call.number;
  resources_.own_flags().agreed.count_to(launch.wait->mark);
  if (launch.is_direct) co_return;

  co_await enqueue(launch, call);
  if (call.stream != nullptr) co_return;
  call.enqueueing->end_turn();
  while (!launch.wait->is_over()) co_yield Progress::stuck;
  resources_.membership.failure.throw_if_set();
}

std::vector<int> AheadCollectives::awaited() const {
  return synchronizing_ ? resources_.lockstep.missing() : std::vector<int>();
}

}  // namespace unisono::impl
