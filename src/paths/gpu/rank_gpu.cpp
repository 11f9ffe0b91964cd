// Ties together one rank's workspaces, its paths for collectives and messages, and NCCL.

#include "paths/gpu/collectives.h"
#include "paths/gpu/cuda_copier.h"
#include "paths/gpu/local_messages.h"
#include "paths/gpu/nccl_messages.h"

namespace unisono::impl {
namespace {

class RankGpu final : public Gpu {
 public:
  explicit RankGpu(const GpuWiring& wiring)
      : wiring_(wiring),
        roster_(wiring.membership.roster),
        workspaces_(wiring.flag_page, roster_.local_size()),
        nccl_(wiring.settings),
        local_messages_(wiring),
        nccl_messages_(wiring, nccl_) {}

  Steps join(const Call& call, HostGather gather) override {
    return in_context(call.residence.context, take_census(std::move(gather)));
  }
  [[nodiscard]] std::span<const int> gpu_of_ranks() const override {
    return path_ ? std::span(path_->layout().gpu_of) : std::span<const int>();
  }

  Steps run(const Call& call, const Route& route, const Topology& topology, size_t longest_block,
            const HostGather& gather) override {
    return in_context(call.residence.context, path_->run(call, route, topology, longest_block, workspaces_, gather),
                      [this] { return path_->waits_for_others(); });
  }
  [[nodiscard]] std::vector<int> awaited() const override { return path_ ? path_->awaited() : std::vector<int>(); }

  Steps carry(Rendezvous& rendezvous, bool& carried) override {
    return in_context(rendezvous.operation.call.residence.context, transfer(rendezvous, carried));
  }

  std::shared_ptr<Copier> copier(const Call& call, size_t slot_bytes) override;
  void inspect(bool is_monitor_thread) override;
  bool release() noexcept override;
  [[nodiscard]] bool idle() noexcept override;
  [[nodiscard]] size_t device_bytes() override {
    size_t bytes = 0;
    for (const std::shared_ptr<Workspace>& workspace : workspaces_.all()) bytes += workspace->device_bytes();
    return bytes;
  }

 private:
  Steps take_census(HostGather gather);
  Steps transfer(Rendezvous& rendezvous, bool& carried);
  void watch_stream(FlagPage::RankFlags& own);
  [[nodiscard]] std::string name_token(uint32_t token) const {
    return token == kMessageToken ? "a message on " + wiring_.membership.roster.quoted_name
                                  : wiring_.membership.roster.name_call(token);
  }

  GpuWiring wiring_;
  const Roster& roster_;
  Workspaces workspaces_;
  Nccl nccl_;
  LocalMessages local_messages_;
  NcclMessages nccl_messages_;
  std::unique_ptr<GpuCollectives> path_;
  std::atomic<const GpuCollectives*> published_path_ = nullptr;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Copier>> copiers_;
  std::optional<Stopwatch> since_cancelled_;
  bool streams_released_ = false;
  Stopwatch since_stream_moved_;
};

Steps RankGpu::take_census(HostGather gather) {
  const std::shared_ptr<Workspace> workspace = workspaces_.of_current_context();
  const GpuCard own(workspace->device_uuid);
  std::vector<GpuCard> cards(roster_.size());
  co_await gather(&own, cards.data(), sizeof own);
  GpuLayout layout(roster_, wiring_.settings, cards);

  NcclComm* comm = nullptr;
  if (layout.obstacle.empty() && layout.count() > 1) {
    struct Readiness {
      FixedText<256> obstacle;
      NcclId id;
    };
    const bool leads = layout.mates.front() == roster_.rank;
    Readiness ready{FixedText<256>(leads ? nccl_.obstacle(workspace->device) : ""), {}};
    if (roster_.rank == 0 && ready.obstacle.view().empty()) ready.id = nccl_.create_id();
    std::vector<Readiness> all(roster_.size());
    co_await gather(&ready, all.data(), sizeof ready);
    const auto unready = std::ranges::find_if(all, [](const Readiness& one) { return !one.obstacle.view().empty(); });
    if (unready != all.end()) {
      if (roster_.rank == 0) {
        wiring_.log.warn("GPU calls on {} are staged through host memory, since rank {} cannot use NCCL: {}",
                         wiring_.membership.roster.quoted_name, unready - all.begin(), unready->obstacle.view());
      }
      co_return;
    }
    if (leads) comm = nccl_.create(all.front().id, layout.gpu_of[roster_.rank], layout.count());
    if (leads) co_await nccl_.settle(comm);
  }
  if (roster_.rank == 0) {
    const std::string way =
        layout.count() == 1 ? "share one GPU" : fmt::format("use {} GPUs joined by NCCL", layout.count());
    wiring_.log.info("GPU calls on {} {}", wiring_.membership.roster.quoted_name,
                     layout.obstacle.empty() ? way : "are staged through host memory, since " + layout.obstacle);
  }
  if (!layout.obstacle.empty()) co_return;
  path_ = std::make_unique<GpuCollectives>(wiring_, std::move(layout), workspace->device_uuid, nccl_, comm);
  published_path_ = path_.get();
}

Steps RankGpu::transfer(Rendezvous& rendezvous, bool& carried) {
  NcclMessages::Message message(nccl_messages_, rendezvous);
  while (!rendezvous.is_matched()) co_yield Progress::stuck;
  if (!rendezvous.peer_on_gpu) co_return;

  const Call& call = rendezvous.operation.call;
  const std::shared_ptr<Workspace> workspace = workspaces_.of_current_context();
  struct Situation {
    GpuCard card;
    Placement placement;
    bool reachable;
  };
  const Situation own{GpuCard(workspace->device_uuid), call.placement, call.residence.reachable};
  Situation other = own;
  co_await rendezvous.trade(own, other);
  if (own.placement != other.placement) {
    fail(UNISONO_MISMATCH, "only one of ranks {} and {} captures their message with tag {} on {} in a CUDA graph",
         roster_.rank, call.peer, call.tag, wiring_.membership.roster.quoted_name);
  }
  carried = call.count == 0;
  if (carried || !own.reachable || !other.reachable) co_return;

  if (can_share(roster_, wiring_.settings, roster_.rank, own.card, call.peer, other.card) &&
      roster_.local_ranks.size() <= kMostGpuLocalRanks) {
    carried = true;
    message.withdraw();
    co_await local_messages_.carry(rendezvous, workspace);
  } else if (wiring_.settings.allows(TransportKind::nccl) &&
             !collide_in_nccl(roster_, roster_.rank, own.card, call.peer, other.card)) {
    const bool is_ready = nccl_.obstacle(workspace->device).empty();
    co_await rendezvous.trade(is_ready, carried);
    carried &= is_ready;
    if (carried) co_await message.carry(workspace);
  }
}

std::shared_ptr<Copier> RankGpu::copier(const Call& call, size_t slot_bytes) {
  constexpr size_t kMostPooled = 16;
  const ContextScope scope(call.residence.context);
  const std::shared_ptr<Workspace> workspace = workspaces_.of_current_context();
  const auto make = [&] {
    const bool for_peers = !is_message(call.collective) && roster_.on_one_host() && !roster_.in_one_process();
    std::shared_ptr<Copier> fresh = make_cuda_copier(slot_bytes, for_peers);
    const std::scoped_lock lock(mutex_);
    std::erase_if(copiers_, std::mem_fn(&std::weak_ptr<Copier>::expired));
    copiers_.push_back(fresh);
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
  if (pool.size() >= kMostPooled) std::erase_if(pool, is_free);
  return pool.emplace_back(make());
}

// The mark in the top bit lasts until the stream next writes the word.
void RankGpu::watch_stream(FlagPage::RankFlags& own) {
  constexpr uint32_t kSeen = 1U << 31;
  uint32_t token = own.waiting;
  if (token < kSeen) {
    if (token != 0) own.waiting.compare_exchange_strong(token, token | kSeen);
    since_stream_moved_ = {};
    return;
  }
  if (since_stream_moved_.elapsed() < wiring_.settings.timeout) return;
  std::vector<std::string> states(roster_.size());
  for (size_t local = 0; local < roster_.local_ranks.size(); ++local) {
    if (wiring_.flag_page.ranks[local].waiting == 0)
      states[roster_.local_ranks[local]] = "has a stream that is not in the call";
  }
  fail(UNISONO_TIMED_OUT, "the stream of rank {} has waited {:.3g} s in {}{}\nEvery rank must replay the same graphs.",
       roster_.rank, since_stream_moved_.elapsed().count(), name_token(token & ~kSeen), tabulate_by_rank(states));
}

void RankGpu::inspect(bool is_monitor_thread) {
  try {
    nccl_.throw_if_failed();
    if (roster_.local_ranks.size() > kMostGpuLocalRanks) return;
    for (size_t local = 0; local < roster_.local_ranks.size(); ++local) {
      const uint32_t token = wiring_.flag_page.ranks[local].replays_differ;
      if (token == 0) continue;
      fail(UNISONO_MISMATCH,
           "rank {} replayed {} while another rank replayed a different call\nEvery rank must replay the same graphs "
           "in the same order.",
           roster_.local_ranks[local], name_token(token));
    }
    if (is_monitor_thread) watch_stream(wiring_.flag_page.ranks[wiring_.membership.roster.local_rank]);
  } catch (const Error& error) {
    wiring_.membership.failure.report(error);
  }
}

bool RankGpu::release() noexcept {
  FlagPage& page = wiring_.flag_page;
  page.cancelled = 1;
  nccl_.abort();
  const std::scoped_lock lock(mutex_);
  for (const std::weak_ptr<Copier>& known : copiers_) {
    if (const std::shared_ptr<Copier> copier = known.lock()) copier->release();
  }
  if (streams_released_) return true;
  // A kernel that began before the cancellation still writes to the buffers. None runs this long.
  constexpr Seconds kLongestKernel = 250ms;
  if (!since_cancelled_) since_cancelled_.emplace();
  if (const GpuCollectives* path = published_path_) {
    if (path->kernel_may_be_running() && since_cancelled_->elapsed() < kLongestKernel) return false;
    path->release_streams();
  }
  for (FlagPage::RankFlags& local :
       std::span(page.ranks).first(std::min<size_t>(roster_.local_ranks.size(), kMostGpuLocalRanks))) {
    for (FlagPage::Handshake& handshake : local.messages) handshake.release();
  }
  return streams_released_ = true;
}

bool RankGpu::idle() noexcept {
  try {
    return std::ranges::all_of(workspaces_.all(), [](const std::shared_ptr<Workspace>& workspace) {
      const ContextScope scope(workspace->context.handle);
      const auto is_over = [](const Workspace::Line& line) {
        return driver().cuEventQuery(line.finished.get()) != CUDA_ERROR_NOT_READY;
      };
      return is_over(workspace->collectives) && is_over(workspace->messages) &&
             (!workspace->collective_copier || workspace->collective_copier->idle());
    });
  } catch (const std::exception&) {
    return true;  // A context that cannot be made current runs nothing.
  }
}

}  // namespace

std::unique_ptr<Gpu> make_gpu(const GpuWiring& wiring) { return std::make_unique<RankGpu>(wiring); }

}  // namespace unisono::impl
