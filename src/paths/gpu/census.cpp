#include "paths/gpu/resources.h"

namespace unisono::impl {
namespace {

using Refusal = FixedText<256>;

struct Introduction {
  GpuCard card;
  PeerMemory::Label label;
};

struct Readiness {
  Refusal obstacle;
  NcclId id;
  BufferHandle probe;
};

// Otherwise a rank would have to enqueue for another: one in its own context, whose streams may be its own, or one
// whose buffers it must name to NCCL.
bool lets_calls_go_ahead(const GpuLayout& layout, const Roster& roster) {
  if (layout.count() > 1) return layout.largest == 1;
  std::set<uint64_t> processes;
  return std::ranges::all_of(roster.members, [&](const auto& one) { return processes.insert(one->process).second; });
}

Steps meet_mates(GpuResources& resources, const Census& census, std::span<const Introduction> all) {
  const Roster& roster = resources.roster;
  const int leader = census.layout.mates.front();
  std::vector<int> others;
  std::ranges::copy_if(census.layout.mates, std::back_inserter(others), [&](int mate) {
    return !roster.is_in_this_process(mate) && (census.goes_ahead || mate == leader || roster.rank == leader);
  });
  for (const int mate : others) resources.peers.introduce(mate, all[mate].label);
  const auto has_met = [&](int mate) { return resources.peers.has_met(mate); };
  while (!resources.peers.exchange() || !std::ranges::all_of(others, has_met)) co_yield Progress::stuck;
}

// Returns whether there is any.
bool warn_of_refusal(const GpuResources& resources, std::span<const Refusal> refusals) {
  const auto first = std::ranges::find_if(refusals, [](const Refusal& one) { return !one.view().empty(); });
  if (first != refusals.end() && resources.roster.rank == 0) {
    resources.log.warn("GPU calls on {} are staged through host memory, since rank {} cannot {}",
                       resources.roster.quoted_name, first - refusals.begin(), first->view());
  }
  return first != refusals.end();
}

// Tries what the paths will need. `is_joined` says whether all ranks could do it.
Steps connect(GpuResources& resources, const HostGather& gather, Census& census, bool& is_joined) {
  const Roster& roster = resources.roster;
  const GpuLayout& layout = census.layout;
  const std::shared_ptr<Workspace> workspace = resources.workspaces.of_current_context();
  const int leader = layout.mates.front();
  const bool speaks_nccl = layout.count() > 1 && leader == roster.rank;
  Readiness ready{};
  if (const std::string obstacle = speaks_nccl ? resources.nccl.obstacle(workspace->device) : ""; !obstacle.empty()) {
    ready.obstacle = Refusal("use NCCL: " + obstacle);
  } else if (speaks_nccl && roster.rank == 0) {
    ready.id = resources.nccl.create_id();
  }
  if (!roster.is_in_this_process(leader)) {
    ready.probe = share_probe(resources, *workspace, leader);
    if (ready.probe.kind == BufferHandle::Kind::address) ready.obstacle = Refusal("export its device memory");
  }
  std::vector<Readiness> all(roster.size());
  std::vector<Refusal> refusals(roster.size());
  co_await gather(&ready, all.data(), sizeof ready);
  std::ranges::transform(all, refusals.begin(), &Readiness::obstacle);
  if (warn_of_refusal(resources, refusals)) co_return;

  std::string refusal;
  for (const int mate : layout.mates) {
    if (leader == roster.rank && refusal.empty()) co_await resources.peers.probe(all[mate].probe, mate, refusal);
  }
  Refusal own(refusal.empty() ? "" : "share the GPU: " + refusal);
  if (speaks_nccl) {
    resources.watch.note_nccl();
    Nccl::Attempt attempt;
    co_await resources.nccl.create(all.front().id, layout.gpu_of[roster.rank], layout.count(), attempt);
    census.comm = attempt.comm;
    if (attempt.comm == nullptr) own = Refusal("use NCCL: " + attempt.refusal);
  }
  co_await gather(&own, refusals.data(), sizeof own);
  is_joined = !warn_of_refusal(resources, refusals);
}

}  // namespace

BufferHandle share_probe(GpuResources& resources, Workspace& workspace, int importer) {
  const Allocation allocation = find_allocation(pointer_to(workspace.table_copy()));
  return resources.peers.share(allocation, 1, importer, true).value_or(BufferHandle{});
}

Steps take_census(GpuResources& resources, HostGather gather, std::optional<Census>& census) {
  const Roster& roster = resources.roster;
  const std::shared_ptr<Workspace> workspace = resources.workspaces.of_current_context();
  const bool has_neighbours = roster.local_size() > roster.ranks_in_this_process() && resources.has_flags();
  const Introduction own{GpuCard(workspace->device_uuid),
                         has_neighbours ? resources.peers.label() : PeerMemory::Label{}};
  std::vector<Introduction> all(roster.size());
  co_await gather(&own, all.data(), sizeof own);
  std::vector<GpuCard> cards(roster.size());
  std::ranges::transform(all, cards.begin(), &Introduction::card);
  Census found{GpuLayout(roster, resources.settings, cards), workspace->device_uuid};
  const GpuLayout& layout = found.layout;
  if (!layout.obstacle.empty()) {
    if (roster.rank == 0)
      resources.log.info("GPU calls on {} are staged through host memory, since {}", roster.quoted_name,
                         layout.obstacle);
    co_return;
  }
  // A plan on a shared GPU needs all addresses when it is enqueued.
  found.goes_ahead = resources.settings.enqueue_ahead && roster.size() > 1 && lets_calls_go_ahead(layout, roster) &&
                     (layout.count() > 1 || resources.settings.tune.empty());
  if (found.goes_ahead) workspace->prepare_to_go_ahead();

  bool is_joined = layout.count() == 1 && roster.in_one_process();
  if (!is_joined) {
    co_await meet_mates(resources, found, all);
    co_await connect(resources, gather, found, is_joined);
  }
  if (!is_joined) co_return;
  if (roster.rank == 0) {
    const bool waits = resources.settings.enqueue_ahead && !found.goes_ahead && roster.size() > 1;
    resources.log.info(
        "GPU calls on {} {}{}", roster.quoted_name,
        layout.count() == 1 ? "share one GPU" : fmt::format("use {} GPUs joined by NCCL", layout.count()),
        waits ? ", and wait for each other's threads" : "");
  }
  census = std::move(found);
}

}  // namespace unisono::impl
