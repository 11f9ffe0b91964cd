// Ties together one rank's resources, and its ways for collectives and messages.

#include "paths/gpu/ahead/collectives.h"
#include "paths/gpu/collectives.h"
#include "paths/gpu/cuda_copier.h"
#include "paths/gpu/message_dispatch.h"
#include "paths/gpu/one_sided/cuda_window_streams.h"
#include "paths/gpu/parts.h"
#include "paths/gpu/stream_release.h"

namespace unisono::impl {
namespace {

class RankGpu final : public Gpu {
 public:
  explicit RankGpu(const GpuWiring& wiring) : resources_(wiring), roster_(resources_.roster) {}

  Steps join(void* context, HostGather gather) override {
    return in_context(context, join_in_context(std::move(gather)));
  }
  [[nodiscard]] std::span<const int> gpu_of_ranks() const override {
    const Census* const census = resources_.census;
    return census != nullptr ? std::span(census->layout.gpu_of) : std::span<const int>();
  }

  Steps run(const Call& call, const Route& route, const Topology& topology, size_t longest_block) override {
    runs_ahead_ = false;
    return in_context(call.residence.context, collectives_->run(call, route, topology, longest_block),
                      [this] { return collectives_->waits_for_others(); });
  }
  Steps run_parts(const Call& call, const Division& division, GpuStep step) override {
    return in_context(call.residence.context, parts_.run(call, division, std::move(step)));
  }
  [[nodiscard]] std::vector<int> awaited() const override {
    if (resources_.census == nullptr) return {};
    return runs_ahead_ ? ahead_collectives_.awaited() : collectives_->awaited();
  }
  Steps carry(Rendezvous& rendezvous, bool& carried) override { return messages_.carry(rendezvous, carried); }

  [[nodiscard]] bool goes_ahead() const override { return resources_.census != nullptr && census_->goes_ahead; }
  void trust_messages() override { ahead_messages_.trust(); }
  void prepare_collective(Call& call, const std::optional<GpuRoute>& route) override {
    const ContextScope scope(call.residence.context);
    ahead_collectives_.prepare(call, route);
  }
  void prepare_messages(std::span<Call* const> calls, bool may_be_direct) override {
    ahead_messages_.prepare(calls, may_be_direct);
  }
  [[nodiscard]] bool has_launches_pending() override { return !launches_.empty(); }
  Steps wait_for_earlier_launches(const Call& call) override {
    return ahead_collectives_.wait_for_earlier_launches(call);
  }
  Steps run_ahead(const Call& call, const GpuRoute& route, std::function<Steps()> agree) override {
    runs_ahead_ = true;
    return in_context(call.residence.context, ahead_collectives_.run(call, route, std::move(agree)),
                      [this] { return ahead_collectives_.waits_for_others(); });
  }
  void guard_staged(const Call& call) override;
  WindowStreams& serve_window(void* context, std::span<std::byte> board) override {
    const ContextScope scope(context);
    return window_.emplace(resources_, board);
  }

  std::shared_ptr<Copier> copier(const Call& call, size_t slot_bytes) override;
  void inspect(bool is_monitor_thread) override;
  bool release() noexcept override;
  void acknowledge_failure() noexcept override { release_.acknowledge(); }
  [[nodiscard]] std::optional<uint64_t> first_undone_call() override;
  [[nodiscard]] bool idle() noexcept override;
  [[nodiscard]] bool has_delivered() override { return ahead_messages_.has_delivered(); }
  [[nodiscard]] size_t device_bytes() override {
    size_t bytes = ahead_collectives_.bounce().bytes() + ahead_messages_.device_bytes() + parts_.device_bytes();
    for (const std::shared_ptr<Workspace>& workspace : resources_.workspaces.all()) bytes += workspace->device_bytes();
    return bytes;
  }

 private:
  Steps join_in_context(HostGather gather);
  [[nodiscard]] bool has_only_events() const { return resources_.census != nullptr && collectives_->has_only_events(); }
  CUresult health();
  void look_for_different_replays() const;
  void watch_nccl(bool is_monitor_thread);
  void watch_streams();
  void watch_events();

  std::optional<Census> census_;
  GpuResources resources_;
  const Roster& roster_;
  StreamRelease release_{resources_};
  LaunchQueue launches_;
  std::optional<GpuCollectives> collectives_;
  AheadCollectives ahead_collectives_{resources_, launches_};
  AheadMessages ahead_messages_{resources_, launches_};
  MessageDispatch messages_{resources_, ahead_messages_};
  GpuParts parts_{resources_};
  std::optional<CudaWindowStreams> window_;
  bool runs_ahead_ = false;

  // The monitor thread's.
  std::optional<Stopwatch> since_nccl_failed_;
  Stopwatch since_asked_;
  std::pair<uint64_t, uint32_t> latest_calls_;  // Enqueued, and begun by a kernel.
  Stopwatch since_calls_moved_;
  std::atomic<uint64_t> known_done_ = 0;
};

Steps RankGpu::join_in_context(HostGather gather) {
  co_await take_census(resources_, std::move(gather), census_);
  if (!census_) co_return;
  collectives_.emplace(resources_, *census_);
  resources_.census = &*census_;
}

void RankGpu::guard_staged(const Call& call) {
  if (!resources_.watch.stops_streams()) return;
  const ContextScope scope(call.residence.context);
  const std::shared_ptr<Workspace> workspace = resources_.workspaces.of_current_context();
  auto* const stream = static_cast<CUstream>(call.stream);
  StreamFlags flags(workspace->flag_pages());
  resources_.watch.guard(*workspace, flags, stream);
  flags.enqueue(stream);
  record(workspace->staged.get(), stream);
}

std::shared_ptr<Copier> RankGpu::copier(const Call& call, size_t slot_bytes) {
  constexpr size_t kMostPooled = 16;
  const ContextScope scope(call.residence.context);
  const std::shared_ptr<Workspace> workspace = resources_.workspaces.of_current_context();
  const auto make = [&] {
    if (resources_.watch.stops_streams()) workspace->prepare_to_go_ahead();
    const bool for_peers = !is_message(call.collective) && roster_.on_one_host() && !roster_.in_one_process();
    std::shared_ptr<Copier> fresh = make_cuda_copier(slot_bytes, for_peers);
    release_.remember(fresh);
    return fresh;
  };
  if (!is_message(call.collective)) {
    if (!workspace->collective_copier) workspace->collective_copier = make();
    return workspace->collective_copier;
  }
  std::vector<std::shared_ptr<Copier>>& pool = workspace->message_copiers;
  const auto is_free = [](const std::shared_ptr<Copier>& pooled) { return pooled.use_count() == 1; };
  const auto fitting = std::ranges::find_if(
      pool, [&](const auto& pooled) { return is_free(pooled) && pooled->slot_bytes() >= slot_bytes; });
  if (fitting != pool.end()) return *fitting;
  if (pool.size() >= kMostPooled) WaitingStreams::if_there_are_none([&] { std::erase_if(pool, is_free); });
  return pool.emplace_back(make());
}

// Why a context runs nothing any more, if so.
CUresult RankGpu::health() {
  for (const std::shared_ptr<Workspace>& workspace : resources_.workspaces.all()) {
    const ContextScope scope(workspace->context.handle);
    const CUresult result = driver().cuStreamQuery(workspace->unused_stream.get());
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) return result;
  }
  return CUDA_SUCCESS;
}

bool RankGpu::idle() noexcept {
  const auto is_idle = [](const std::shared_ptr<Workspace>& workspace) {
    const ContextScope scope(workspace->context.handle);
    const auto is_over = [](const Event& event) { return driver().cuEventQuery(event.get()) != CUDA_ERROR_NOT_READY; };
    return is_over(workspace->collectives.finished) && is_over(workspace->messages.finished) &&
           is_over(workspace->staged) && (!workspace->collective_copier || workspace->collective_copier->idle());
  };
  try {
    return health() != CUDA_SUCCESS ||
           (!resources_.watch.has_waits() && std::ranges::all_of(resources_.workspaces.all(), is_idle));
  } catch (const std::exception&) {
    return true;  // A context that cannot be made current runs nothing.
  }
}

void RankGpu::look_for_different_replays() const {
  if (!resources_.has_flags()) return;
  for (const int rank : roster_.local_ranks) {
    const uint32_t token = resources_.flags_of(rank).replays_differ;
    if (token == 0) continue;
    fail(UNISONO_MISMATCH,
         "rank {} replayed {} while another rank replayed a different call\nEvery rank must replay the same graphs "
         "in the same order.",
         rank, resources_.watch.name_token(token));
  }
}

// NCCL sees a peer's sockets close before its death is known here, and cannot say which rank that is.
void RankGpu::watch_nccl(bool is_monitor_thread) {
  constexpr Seconds kTimeForTheCause = 500ms;
  try {
    resources_.nccl.throw_if_failed();
  } catch (const Error&) {
    if (!is_monitor_thread) {
      for (const Stopwatch stopwatch;
           !resources_.membership.failure.is_set() && stopwatch.elapsed() < kTimeForTheCause;)
        std::this_thread::sleep_for(1ms);
      throw;
    }
    if (!since_nccl_failed_) since_nccl_failed_.emplace();
    if (since_nccl_failed_->elapsed() >= kTimeForTheCause) throw;
  }
}

// The driver is left alone while nothing is under way, since the program may be about to end its context.
void RankGpu::watch_streams() {
  constexpr Seconds kTimeBetweenQuestions = 100ms;
  resources_.watch.examine();
  if (since_asked_.elapsed() < kTimeBetweenQuestions) return;
  since_asked_ = {};
  if (!resources_.may_be_busy.exchange(false) && !resources_.watch.has_graphs()) return;
  if (const CUresult result = health(); result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED) {
    const char* text = "unknown error";
    driver().cuGetErrorString(result, &text);
    if (resources_.has_flags()) status_in(resources_.own_flags()).is_running = 0;
    fail(UNISONO_CUDA_ERROR, "the CUDA context of {} has failed: {} ({})", roster_.describe(roster_.rank), text,
         int(result));
  }
  if (resources_.watch.has_waits()) resources_.may_be_busy = true;
  if (has_only_events() && roster_.size() > 1 && roster_.rank == 0 && !resources_.watch.has_graphs()) watch_events();
}

// Such streams count nothing, so the leader goes by its kernels.
void RankGpu::watch_events() {
  const uint64_t latest = collectives_->latest_number();
  if (idle()) {
    if (!resources_.membership.failure.is_set()) known_done_ = latest;
    return;
  }
  resources_.may_be_busy = true;
  const std::pair<uint64_t, uint32_t> calls(latest, uint32_t{status_in(resources_.own_flags()).latest_call});
  if (std::exchange(latest_calls_, calls) != calls) since_calls_moved_ = {};
  if (since_calls_moved_.elapsed() < resources_.settings.timeout) return;
  fail(UNISONO_TIMED_OUT,
       "the streams of {} have not finished a call for {:.3g} s, although all ranks have made {}\nIf the job is only "
       "slow, raise UNISONO_TIMEOUT.",
       roster_.quoted_name, since_calls_moved_.elapsed().count(), roster_.name_call(latest));
}

void RankGpu::inspect(bool is_monitor_thread) {
  try {
    look_for_different_replays();
    watch_nccl(is_monitor_thread);
    if (!is_monitor_thread) return;
    watch_streams();
    resources_.peers.sweep();
    ahead_collectives_.bounce().trim();
    ahead_messages_.trim();
    parts_.trim();
  } catch (const Error& error) {
    resources_.membership.failure.report(error);
  }
}

bool RankGpu::release() noexcept {
  try {
    return release_.advance([this] { return !idle(); });
  } catch (const std::exception&) {
    return false;  // For lack of memory or threads. The next try may have them.
  }
}

std::optional<uint64_t> RankGpu::first_undone_call() {
  if (resources_.census == nullptr || roster_.size() == 1) return std::nullopt;
  const FlagPage::RankFlags& leader = resources_.flags_of(census_->layout.mates.front());
  if (!has_only_events()) return resources_.watch.first_number_after(release_.finished_rounds());
  if (roster_.rank != 0 || (idle() && status_in(leader).was_cancelled == 0)) return std::nullopt;
  return std::max<uint64_t>(known_done_ + 1, status_in(leader).latest_call);
}

}  // namespace

std::unique_ptr<Gpu> make_gpu(const GpuWiring& wiring) { return std::make_unique<RankGpu>(wiring); }

}  // namespace unisono::impl
