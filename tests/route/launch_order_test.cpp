// Checks the order of a group's launches for deadlock. A launch ends once all its ranks have it first on its stream,
// and on the hardware queue that the stream is in.

#include "route/launch_order.h"

#include <gmock/gmock.h>

#include <deque>
#include <numeric>
#include <random>

namespace unisono::impl {
namespace {

constexpr int kRanks = 4;

struct Operation {
  GroupedCall call;
  int stream;
  std::vector<int> ranks;
};

// For one rank's group: the level of each call.
using Order = std::function<std::vector<size_t>(std::span<const GroupedCall> calls, std::mt19937& random)>;

std::vector<Operation> draw_group(std::mt19937& random) {
  const std::array<std::vector<int>, 4> communicators{{{0, 1, 2, 3}, {0, 1, 2}, {2, 3}, {0, 3}}};
  std::vector<Operation> group(1 + random() % 6);
  for (Operation& operation : group) {
    const size_t communicator = random() % communicators.size();
    operation = {{communicator * 7919 % 11, 0, random() % 2 == 0}, int(random() % 3), communicators.at(communicator)};
    if (!operation.call.is_message) continue;
    std::ranges::shuffle(operation.ranks, random);
    operation.ranks.resize(2);
  }
  return group;
}

// A rank makes the calls in an order of its own, apart from the collectives of one communicator.
std::vector<size_t> calls_of(int rank, std::span<const Operation> group, std::mt19937& random) {
  std::vector<size_t> own;
  for (size_t index = 0; index < group.size(); ++index) {
    if (std::ranges::count(group[index].ranks, rank) == 0) continue;
    const GroupedCall& call = group[index].call;
    const auto must_precede = [&](size_t earlier) {
      return !call.is_message && !group[earlier].call.is_message &&
             group[earlier].call.communicator == call.communicator;
    };
    const auto first = std::find_if(own.rbegin(), own.rend(), must_precede).base();
    own.insert(first + ptrdiff_t(random() % (own.end() - first + 1)), index);
  }
  return own;
}

using Launch = std::vector<size_t>;
using Queues = std::map<std::pair<int, int>, std::deque<Launch>>;

Queues enqueue(std::span<const Operation> group, const Order& order, int queues, std::mt19937& random) {
  Queues by_rank_and_queue;
  for (int rank = 0; rank < kRanks; ++rank) {
    const std::vector<size_t> own = calls_of(rank, group, random);
    std::vector<GroupedCall> calls(own.size());
    std::ranges::transform(own, calls.begin(), [&](size_t index) { return group[index].call; });
    const std::vector<size_t> levels = order(calls, random);
    std::map<size_t, Launch> launches;
    for (size_t place = 0; place < own.size(); ++place) launches[levels[place]].push_back(own[place]);
    for (const auto& [level, launch] : launches)
      by_rank_and_queue[{rank, group[launch.front()].stream % queues}].push_back(launch);
  }
  return by_rank_and_queue;
}

bool completes(const Order& order, int queues, unsigned seed) {
  std::mt19937 random(seed);
  const std::vector<Operation> group = draw_group(random);
  Queues by_rank_and_queue = enqueue(group, order, queues, random);
  for (size_t left = group.size(); left != 0; --left) {
    std::vector<size_t> ranks_there(group.size());
    for (auto& [place, queue] : by_rank_and_queue) {
      while (!queue.empty() && queue.front().empty()) queue.pop_front();
      for (const size_t index : queue.empty() ? Launch() : queue.front()) ++ranks_there[index];
    }
    size_t next = 0;
    while (next < group.size() && ranks_there[next] != group[next].ranks.size()) ++next;
    if (next == group.size()) return false;
    for (auto& [place, queue] : by_rank_and_queue) {
      if (!queue.empty()) std::erase(queue.front(), next);
    }
  }
  return true;
}

int count_deadlocks(const Order& order, int queues) {
  int deadlocks = 0;
  for (unsigned seed = 0; seed < 5000; ++seed) deadlocks += int{!completes(order, queues, seed)};
  return deadlocks;
}

TEST(LaunchOrder, NoRandomGroupDeadlocks) {
  const auto by_levels = [](std::span<const GroupedCall> calls, std::mt19937& /*random*/) {
    return launch_levels(calls);
  };
  for (const int queues : {1, 2, 3}) EXPECT_EQ(count_deadlocks(by_levels, queues), 0) << queues << " queues";
}

// Each communicator's collectives keep their order, and its messages stay together.
TEST(LaunchOrder, CheckRejectsEnqueueingWhateverIsReadyFirst) {
  const auto by_readiness = [](std::span<const GroupedCall> calls, std::mt19937& random) {
    std::map<std::pair<uint64_t, bool>, size_t> ready;
    std::vector<size_t> times;
    for (const GroupedCall& call : calls) {
      size_t& time = ready[{call.communicator, call.is_message}];
      if (time == 0 || !call.is_message) time += 1 + random() % 1'000'000;
      times.push_back(time);
    }
    return times;
  };
  for (const int queues : {1, 3}) EXPECT_GT(count_deadlocks(by_readiness, queues), 500) << queues << " queues";
}

TEST(LaunchOrder, RanksThatOneThreadDrivesShareTheirLevels) {
  const std::array<GroupedCall, 6> calls{
      {{9, 0, true}, {9, 0, false}, {9, 0, false}, {9, 1, false}, {9, 1, true}, {4, 0, false}}};
  EXPECT_THAT(launch_levels(calls), ::testing::ElementsAre(3, 1, 2, 1, 3, 0));
}

}  // namespace
}  // namespace unisono::impl
