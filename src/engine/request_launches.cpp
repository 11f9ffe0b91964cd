// The part of Request that puts GPU calls on their streams in one order.

#include "engine/request.h"
#include "route/launch_order.h"

namespace unisono::impl {
namespace {

uint64_t number_of(const Scheduler& scheduler) { return scheduler.membership().roster.endpoints.front(); }

void report_launch_failure(const Scheduler& scheduler) {
  const Error error = current_error();
  const Roster& roster = scheduler.membership().roster;
  scheduler.membership().failure.report(
      {error.status(), fmt::format("{} cannot enqueue a call on {}\n{}", roster.describe(roster.rank),
                                   roster.quoted_name, error.what())});
}

}  // namespace

// Those peers make their calls one at a time, and in another order.
Steps Enqueueing::wait_for_turn() {
  constexpr Seconds kPatience = 1s;
  note_agreement();
  for (const Stopwatch stopwatch; !has_turn(); co_yield Progress::stuck) {
    if ((*levels)[level - 1].unagreed != 0 && stopwatch.elapsed() > kPatience) break;
  }
}

struct Request::DirectLaunch {
  // Returns whether it is over.
  bool advance() {
    try {
      if (steps.advance() != Progress::done) return false;
    } catch (...) {
      report_launch_failure(*scheduler);
      has_failed = true;
    }
    for (Operation* operation : operations) operation->enqueueing->end();
    return true;
  }

  // Returns whether it has polled a scheduler meanwhile.
  static bool enqueue_by_level(std::vector<DirectLaunch>& all) {
    bool has_polled = false;
    if (all.size() > 1) std::ranges::stable_sort(all, {}, &DirectLaunch::level);
    for (auto first = all.begin(); first != all.end();) {
      const auto level_end = std::ranges::upper_bound(all, first->level, {}, &DirectLaunch::level);
      for (DirectLaunch& launch : std::span(first, level_end)) {
        launch.is_over = launch.is_over || launch.advance();
        if (launch.is_over) continue;
        launch.scheduler->poll(false);
        has_polled = true;
      }
      while (first != level_end && first->is_over) ++first;
    }
    return has_polled;
  }

  Scheduler* scheduler;
  size_t level;
  std::vector<Operation*> operations;
  std::shared_ptr<Launch> launch;
  Steps steps = launch->enqueue();
  bool is_over = false;
  bool has_failed = false;
};

void Request::assign_turns() {
  std::vector<Enqueueing*> places;
  std::vector<GroupedCall> calls;
  for (Operation& operation : operations_) {
    operation.host_half = nullptr;
    if (operation.call.placement == Placement::host) continue;
    operation.call.enqueueing = (operation.enqueueing = std::make_unique<Enqueueing>()).get();
    operation.enqueueing->is_single = is_single_;
    if (operations_.size() == 1) return;
    places.push_back(operation.enqueueing.get());
    calls.push_back({number_of(*operation.owner), operation.owner->membership().roster.rank,
                     is_message(operation.call.collective)});
  }
  const std::vector<size_t> order = launch_levels(calls);
  if (order.empty() || std::ranges::max(order) == 0) return;
  const auto levels = std::make_shared<std::vector<Level>>(std::ranges::max(order) + 1);
  for (size_t index = 0; index < places.size(); ++index) {
    places[index]->levels = levels;
    places[index]->level = order[index];
    ++(*levels)[order[index]].unagreed;
    ++(*levels)[order[index]].unenqueued;
  }
}

// Returns whether all are direct.
bool Request::prepare_launches(Scheduler& scheduler, bool may_be_direct, std::vector<DirectLaunch>& direct) {
  std::vector<Operation*> own;
  for (Operation& operation : operations_) {
    if (operation.owner == &scheduler && operation.enqueueing) own.push_back(&operation);
  }
  const auto level_of = [](const Operation* operation) { return operation->enqueueing->level; };
  if (own.size() > 1) std::ranges::stable_sort(own, {}, level_of);
  std::shared_ptr<Request> halves;
  std::vector<Call*> calls;
  const std::scoped_lock lock(scheduler.launch_mutex());
  for (auto first = own.begin(); first != own.end();) {
    const std::span step(first, std::ranges::upper_bound(own, level_of(*first), {}, level_of));
    first += std::ssize(step);
    calls.resize(step.size());
    std::ranges::transform(step, calls.begin(), [](Operation* operation) { return &operation->call; });
    try {
      scheduler.launcher().prepare(calls, may_be_direct);
    } catch (...) {
      report_launch_failure(scheduler);
    }
    for (Operation* operation : step) {
      const Enqueueing& place = *operation->enqueueing;
      if (!place.launch || !place.launch->is_direct) {
        may_be_direct = false;
        continue;
      }
      if (direct.empty() || direct.back().launch != place.launch)
        direct.push_back({&scheduler, place.level, {}, place.launch});
      direct.back().operations.push_back(operation);
      if (!halves) halves = std::make_shared<Request>();
      halves->add(scheduler, operation->call, operation->path, operation->route);
      Operation& half = *(operation->host_half = &halves->operations_.back());
      half.is_host_half = true;
      half.call.enqueueing = (half.enqueueing = std::make_unique<Enqueueing>()).get();
      std::tie(half.enqueueing->launch, half.enqueueing->index, half.enqueueing->note, half.enqueueing->is_single) =
          std::tie(place.launch, place.index, place.note, place.is_single);
    }
  }
  if (halves) {
    halves->count_as_awaited();
    halves->claim();
  }
  scheduler.add(operations_);
  return may_be_direct;
}

void Request::submit_in_order(const Schedulers& all) {
  // Enough for a host half whose peers are there to finish, which spares the stream its gate and a thread its waking.
  constexpr int kPollsBeforeLaunch = 4;
  assign_turns();
  Schedulers sorted = all;
  std::ranges::sort(sorted, {}, [](const auto& scheduler) { return number_of(*scheduler); });
  std::vector<DirectLaunch> direct;
  // A callback that starts its request again would otherwise run inside itself.
  bool may_be_direct = !in_callback();
  for (const std::shared_ptr<Scheduler>& scheduler : sorted)
    may_be_direct = prepare_launches(*scheduler, may_be_direct, direct);
  if (direct.empty()) return;

  // The host halves come first: a launch blocks once the GPU's queue is full, and that waits for them.
  for (const std::shared_ptr<Scheduler>& scheduler : all) {
    for (int polls = 0; polls < kPollsBeforeLaunch && scheduler->poll(false);) ++polls;
    scheduler->hand_over(false);
  }
  if (DirectLaunch::enqueue_by_level(direct)) {
    for (const std::shared_ptr<Scheduler>& scheduler : all) scheduler->hand_over(false);
  }
  for (const DirectLaunch& launch : direct) {
    for (size_t count = launch.operations.size(); count != 0; --count)
      launch.has_failed ? fail_one(launch.scheduler->membership().failure.error()) : complete_one();
  }
}

}  // namespace unisono::impl
