#include "comm/grow.h"

#include "comm/admission_exchange.h"
#include "comm/parent_exchange.h"

namespace unisono::impl {
namespace {

Lobby& lobby_of(const Communicator& members) {
  members.require_no_successor();
  if (!members.lineage().lobby) {
    fail(UNISONO_INVALID_ARGUMENT, "{} cannot be joined. Create it with the option joinable.",
         members.roster().quoted_name);
  }
  return *members.lineage().lobby;
}

Arguments sum_of(int32_t& count) {
  auto* const data = reinterpret_cast<std::byte*>(&count);
  return {.collective = Collective::all_reduce,
          .in = data,
          .out = data,
          .count = 1,
          .type = UNISONO_INT32,
          .op = UNISONO_SUM};
}

// Who comes in. All members find the same.
struct Intake {
  std::vector<int> job_ranks;  // Of the grown communicator.
  std::vector<AdmissionExchange::Guest> guests;

  [[nodiscard]] int rank_of(int job_rank) const {
    return int(std::ranges::lower_bound(job_ranks, job_rank) - job_ranks.begin());
  }
};

Intake choose_newcomers(const Communicator& members, Exchange& among_members, int most_ranks,
                        uint64_t finished_by_all) {
  const Lineage& lineage = members.lineage();
  std::vector<Applicant> own = lineage.lobby->take_waiting();
  std::string mine = pack(most_ranks);
  for (const Applicant& applicant : own) mine += pack(applicant.wish.value());
  std::vector<int> wishes;
  size_t first_own = 0;
  for (int rank = 0; const std::string& listed : among_members.all_gather(mine)) {
    if (rank++ == members.rank()) first_own = wishes.size();
    Reader reader(listed);
    most_ranks = std::min(most_ranks, reader.take<int>());
    while (!reader.rest().empty()) wishes.push_back(reader.take<int32_t>());
  }

  const std::vector<std::optional<int>> numbers = number_newcomers(lineage.job_ranks, wishes, most_ranks);
  Intake intake{lineage.job_ranks, {}};
  for (const std::optional<int>& number : numbers) {
    if (number) intake.job_ranks.push_back(*number);
  }
  std::ranges::sort(intake.job_ranks);
  for (size_t index = first_own; Applicant& applicant : own) {
    const std::optional<int> number = numbers[index++];
    if (!number) {
      lineage.lobby->put_back(std::move(applicant));
      continue;
    }
    const Admission admission{intake.rank_of(*number), int(intake.job_ranks.size()), *number, finished_by_all};
    applicant.stream.send(pack(LobbyNote::admission, admission));
    intake.guests.push_back({std::move(applicant), admission.rank});
  }
  return intake;
}

// If the old communicator fails meanwhile, some members may have the new one and others not. Both sides then shrink
// what they have, and count the other against them. Newcomers must not tip that balance, so they take part only after a
// last round, which shows that all members have gone on.
std::unique_ptr<Communicator> admit(Communicator& members, Exchange& among_members, Intake intake,
                                    const Offspring& offspring) {
  const int job_rank = members.lineage().job_ranks[members.rank()];
  AdmissionExchange exchange(members, among_members, std::move(intake.guests), intake.rank_of(job_rank),
                             int(intake.job_ranks.size()));
  exchange.all_gather(bytes_of(job_rank));
  std::unique_ptr<Communicator> grown =
      Communicator::create(exchange, members.settings_for_offspring(offspring.timeout), offspring.name,
                           Patience(kTimeForNewcomer, members.settings().idle));
  members.membership().local.publish(ShrinkState{.stage = ShrinkState::Stage::gone_on});
  grown->continue_lineage({members.lineage().lobby, std::move(intake.job_ranks)});
  members.end_lineage();
  try {
    exchange.all_gather({});
  } catch (const Error& error) {
    grown->membership().failure.report(error);
  }
  return grown;
}

}  // namespace

int count_newcomers(Communicator& members) {
  int32_t count = lobby_of(members).count_waiting();
  Call call(sum_of(count));
  call.memory = UNISONO_MEMORY_HOST;
  call.timeout = members.settings().timeout;
  members.run(call);
  return count;
}

Successor grow(Communicator& members, int most_ranks, const Offspring& offspring) {
  if (most_ranks < 0) fail(UNISONO_INVALID_ARGUMENT, "the most ranks are {}, but must be 0 or more", most_ranks);
  most_ranks = most_ranks == 0 ? kMostRanksToShrink : std::min(most_ranks, kMostRanksToShrink);
  int32_t count = lobby_of(members).count_waiting();
  if (members.size() >= most_ranks) count = 0;
  Call whole = users_call(Collective::grow, offspring);
  run_step(members, whole, sum_of(count));
  const uint64_t finished_by_all = members.finished_calls() - 1;
  if (count == 0) return {nullptr, finished_by_all};

  whole.timeout += 3 * kTimeForNewcomer;  // The members must not give up on one that waits for a newcomer.
  std::vector<int> ranks(members.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  ParentExchange among_members(members, ranks, whole, {});
  Intake intake = choose_newcomers(members, among_members, most_ranks, finished_by_all);
  if (std::ssize(intake.job_ranks) == members.size()) return {nullptr, finished_by_all};
  try {
    return {admit(members, among_members, std::move(intake), offspring), finished_by_all};
  } catch (const Error& error) {
    if (Patience::is_interruption(error)) members.abort("interrupted");
    members.check();
    if (members.rank() == 0) Log(members.settings().log, 0).warn("nobody was admitted: {}", error.what());
    return {nullptr, finished_by_all};
  }
}

}  // namespace unisono::impl
