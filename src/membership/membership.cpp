#include "membership/membership.h"

namespace unisono::impl {

// What every communicator uses comes first, on as few pages as may be.
struct Membership::Layout {
  Layout(size_t offset, int ranks)
      : first_failure(offset),
        doorbells(first_failure + kCacheLine),
        states(doorbells + Doorbells::bytes_for(ranks)),
        rare_states(round_up(states + ranks * sizeof(LocalRanks::State), 4 * kKiB)),
        reports(rare_states + ranks * sizeof(LocalRanks::RareState)),
        end(reports + ranks * sizeof(FailureState::Report)) {}

  size_t first_failure;
  size_t doorbells;
  size_t states;
  size_t rare_states;
  size_t reports;
  size_t end;
};

size_t Membership::bytes_for(int local_ranks) { return Layout(0, local_ranks).end; }

Membership::Membership(Assembly assembly, size_t offset, const Settings& settings)
    : Membership(std::move(assembly), Layout(offset, assembly.roster.local_size()), settings) {
}  // NOLINT(bugprone-use-after-move): nothing is moved yet.

Membership::Membership(Assembly&& assembly, const Layout& layout, const Settings& settings)
    : Assembly(std::move(assembly)),
      idle(settings.idle),
      doorbells(memory->base() + layout.doorbells, roster.local_size(),
                [this](int local_rank) { wake_progress_thread(local_rank); }),
      failure(*reinterpret_cast<std::atomic<int>*>(memory->base() + layout.first_failure),
              reinterpret_cast<FailureState::Report*>(memory->base() + layout.reports), roster.local_rank,
              [this] { spread_failure(); }),
      local(reinterpret_cast<LocalRanks::State*>(memory->base() + layout.states),
            reinterpret_cast<LocalRanks::RareState*>(memory->base() + layout.rare_states), roster, *liveness),
      remote(network != nullptr ? std::make_unique<RemoteRanks>(*this, local, failure, settings) : nullptr),
      supplied(supplied_transport ? std::make_unique<SuppliedRanks>(*supplied_transport, roster, local, failure)
                                  : nullptr) {}

// Where the socket is full, the other's monitor thread makes up for the lost word.
void Membership::wake_progress_thread(int local_rank) const {
  const int rank = roster.local_ranks[local_rank];
  if (roster.is_in_this_process(rank)) return context->progress.nudge(roster.endpoints[rank]);
  if (!context->progress.wake(local.wake_name(local_rank), roster.endpoints[rank])) local.alert(local_rank);
}

std::vector<int> Membership::neighbours() const {
  std::vector<int> ranks = remote ? remote->watched() : std::vector<int>();
  std::ranges::remove_copy(roster.local_ranks, std::back_inserter(ranks), roster.rank);
  return ranks;
}

void Membership::ring() const {
  for (const Lane lane : {Lane::collectives, Lane::messages}) doorbells.ring(roster.local_rank, lane);
}

void Membership::ring_all() const {
  for (const Lane lane : {Lane::collectives, Lane::messages}) doorbells.ring_all(lane);
}

void Membership::spread_failure() const {
  ring_all();
  for (int local_rank = 0; local_rank < roster.local_size(); ++local_rank) local.alert(local_rank);
  context->monitor.request_inspection();
}

void Membership::abort(std::string_view reason) const {
  failure.report({UNISONO_ABORTED, fmt::format("{} aborted {}{}", roster.describe(roster.rank), roster.quoted_name,
                                               reason.empty() ? "" : ": " + quote(reason))});
}

void Membership::inspect() const {
  for (int local_rank = 0; local_rank < roster.local_size() && !failure.is_set(); ++local_rank) {
    if (local.is_dead(local_rank)) failure.report(roster.death_of(roster.local_ranks[local_rank]));
  }
  if (remote) remote->inspect();
}

void Membership::leave() const {
  local.own().has_left = true;
  ring_all();
  if (remote) remote->say_goodbye();
  if (supplied) supplied->say_goodbye();
}

}  // namespace unisono::impl
