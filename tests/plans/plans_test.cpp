#include <gmock/gmock.h>

#include <random>

#include "plans/verifier.h"

namespace unisono::impl {
namespace {

using ::testing::HasSubstr;

// Even hosts, uneven hosts, ranks dealt round the hosts, and a host for each rank.
Domains topology_of(int size, int shape) {
  std::mt19937 random(size);
  std::vector<int> labels(size);
  for (int rank = 0, host = 0; rank < size; ++rank) {
    host += random() % 3 == 0 ? 1 : 0;
    labels[rank] = std::array{rank / 4, host, rank % 3, rank}[shape];
  }
  return Domains(labels);
}

std::vector<Plan> plans_of(const Claim& claim, const PlannedAlgorithm& algorithm, const Domains& domains) {
  std::vector<Plan> plans(domains.size());
  for (int rank = 0; rank < domains.size(); ++rank)
    plans[rank] = make_plan(algorithm, {domains, rank, claim.root, claim.in_place, claim.cuts}, claim.scaled);
  return plans;
}

class Plans : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, Plans, ::testing::Range(0, int(Collective::split)),
                         [](const auto& test) { return std::string(kCollectives[test.param].name); });

// Every root of every size meets one variant, in turn. Root 0 meets all, but over parts, which have tests of their own.
TEST_P(Plans, AreProvenForOneTo64RanksAndEveryRoot) {
  const auto collective = Collective(GetParam());
  ASSERT_FALSE(algorithms_for(collective).empty());
  for (const PlannedAlgorithm& algorithm : algorithms_for(collective)) {
    for (int size = 1; size <= 64; ++size) {
      const int roots = info(collective).root == Root::none ? 1 : size;
      for (int turn = 0; turn < 7 + roots; ++turn) {
        if (is_over_parts(collective) && turn != size % 8) continue;
        const Claim claim{collective, std::max(0, turn - 7), turn / 4 % 2 == 1,
                          info(collective).reduces && !is_over_parts(collective) && turn % 3 == 1};
        const Domains domains = topology_of(size, turn % 4);
        const std::vector<Plan> plans = plans_of(claim, algorithm, domains);
        ASSERT_EQ(find_fault(claim, plans) + find_fault_on_boards(domains, plans), "")
            << algorithm.name << ", " << size << " ranks, root " << claim.root << ", turn " << turn;
      }
    }
  }
}

std::vector<int> random_cuts(int ranks, int parts, std::mt19937& random) {
  std::vector<int> cuts{0, parts};
  while (std::ssize(cuts) <= ranks) cuts.push_back(int(random() % (parts + 1)));
  std::ranges::sort(cuts);
  return cuts;
}

void prove_over_parts(const std::vector<int>& cuts, int variant) {
  const Domains domains = topology_of(int(cuts.size()) - 1, variant % 4);
  for (const Collective collective : {Collective::all_reduce_parts, Collective::reduce_scatter_parts}) {
    for (const PlannedAlgorithm& algorithm : algorithms_for(collective)) {
      const Claim claim{.collective = collective, .in_place = variant / 4 % 2 == 1, .cuts = cuts};
      ASSERT_EQ(find_fault(claim, plans_of(claim, algorithm, domains)), "")
          << info(collective).name << ", " << algorithm.name << ", cuts " << ::testing::PrintToString(cuts);
    }
  }
}

TEST(PlansOverParts, AreProvenForEveryCutOfUpTo12PartsAmongThreeRanks) {
  for (int parts = 1, variant = 0; parts <= 12; ++parts) {
    for (int first = 0; first <= parts; ++first) {
      for (int second = first; second <= parts; ++second)
        ASSERT_NO_FATAL_FAILURE(prove_over_parts({0, first, second, parts}, variant++));
    }
  }
}

TEST(PlansOverParts, AreProvenForOneTo64PartsAmongOneTo16Ranks) {
  for (int ranks = 1; ranks <= 16; ++ranks) {
    std::mt19937 random(ranks);
    for (int parts = 1; parts <= 64; ++parts)
      ASSERT_NO_FATAL_FAILURE(prove_over_parts(random_cuts(ranks, parts, random), int(random() % 8)));
    ASSERT_NO_FATAL_FAILURE(prove_over_parts(random_cuts(4 * ranks - ranks % 4, 1000, random), ranks));
  }
}

TEST(PlansOverParts, SendAsMuchAsThoseOverRanksWhereTheCutsAreEven) {
  const Domains domains = topology_of(8, 0);
  const Claim even{.collective = Collective::all_reduce_parts, .cuts = {0, 4, 8, 12, 16, 20, 24, 28, 32}};
  for (size_t index = 0; index < algorithms_for(even.collective).size(); ++index) {
    const std::vector<Plan> over_parts = plans_of(even, algorithms_for(even.collective)[index], domains);
    const std::vector<Plan> over_ranks =
        plans_of({Collective::all_reduce}, algorithms_for(Collective::all_reduce)[index], domains);
    for (int rank = 0; rank < domains.size(); ++rank)
      EXPECT_EQ(over_parts[rank].sends.size(), over_ranks[rank].sends.size());
  }
}

std::string fault_after(const Claim& claim, size_t algorithm, const std::function<void(std::vector<Plan>&)>& damage) {
  std::vector<Plan> plans = plans_of(claim, algorithms_for(claim.collective)[algorithm], topology_of(6, 3));
  damage(plans);
  return find_fault(claim, plans);
}

TEST(Verifier, RejectsAMissingOrLateReceive) {
  EXPECT_THAT(fault_after({Collective::all_reduce}, 0, [](auto& plans) { plans[2].receives.pop_back(); }),
              HasSubstr("deadlock"));
  // Sending first and receiving afterwards works only with buffering.
  EXPECT_THAT(fault_after({Collective::all_to_all}, 0,
                          [](auto& plans) {
                            for (Plan& plan : plans) {
                              for (Transfer& receive : plan.receives) ++receive.round;
                            }
                          }),
              HasSubstr("deadlock"));
}

TEST(Verifier, RejectsAnotherReductionOrder) {
  EXPECT_THAT(fault_after({Collective::all_reduce}, 1,
                          [](auto& plans) { std::swap(plans[1].locals[0].sources[0], plans[1].locals[0].sources[1]); }),
              HasSubstr("out of order"));
  // ((0+1)+2)+3..., as a ring would.
  EXPECT_THAT(fault_after({Collective::reduce_scatter}, 1,
                          [](auto& plans) {
                            const LocalStep whole = std::exchange(plans[0].locals, {}).front();
                            Slice sum = whole.sources[0];
                            for (int rank = 1; rank < 5; ++rank) sum = plans[0].combine(0, {sum, whole.sources[rank]});
                            plans[0].finish(0, {sum, whole.sources[5]}, whole.target, 6);
                          }),
              HasSubstr("out of order"));
}

TEST(Verifier, RejectsAPlanOverPartsThatAddsEachRanksPartsFirst) {
  const Claim claim{.collective = Collective::reduce_scatter_parts, .cuts = {0, 3, 6, 9, 12, 15, 18}};
  const auto add_locally = [](std::vector<Plan>& plans) {
    for (int rank = 0; rank < 6; ++rank) {
      Plan& plan = plans[rank] = {};
      std::vector<Slice> sums;
      for (int peer = 0; peer < 6; ++peer) {
        const Slice own = plan.scratch(peer, Form::partial);
        plan.locals.push_back({0, LocalStep::Kind::fold, {{Buffer::input, Form::operand, peer, 3 * rank}}, own, 3});
        if (peer != rank) plan.send(1, peer, own);
        sums.push_back(peer == rank ? own : plan.receive(1, peer, plan.scratch(rank, Form::partial)));
      }
      plan.finish(plan.informed = 1, sums, output(rank), 18);
    }
  };
  EXPECT_THAT(fault_after(claim, 1, add_locally), HasSubstr("out of order"));
  EXPECT_THAT(fault_after(claim, 1, [](auto& plans) { plans[5].locals.front().sources.front().slot = 0; }),
              HasSubstr("lacks part 0"));
  EXPECT_THAT(fault_after(claim, 0,
                          [](auto& plans) {
                            for (Plan& plan : plans) --plan.informed;
                          }),
              HasSubstr("in time"));
}

TEST(Verifier, RejectsWrongResults) {
  EXPECT_THAT(fault_after({Collective::all_gather}, 1, [](auto& plans) { plans[3].locals.clear(); }),
              HasSubstr("before it has it"));
  EXPECT_THAT(fault_after({Collective::scan}, 0, [](auto& plans) { plans[3].locals.back().ranks = 6; }),
              HasSubstr("wrong block"));
  EXPECT_THAT(fault_after({Collective::barrier}, 0,
                          [](auto& plans) {
                            for (Plan& plan : plans) {
                              for (auto* transfers : {&plan.sends, &plan.receives})
                                std::erase_if(*transfers, [](const Transfer& one) { return one.round == 2; });
                            }
                          }),
              HasSubstr("not heard from all"));
}

TEST(Verifier, RejectsAPlanThatIsUnsafeInPlace) {
  const std::vector<Plan> plans =
      plans_of({Collective::all_to_all}, algorithms_for(Collective::all_to_all)[0], topology_of(3, 3));
  EXPECT_THAT(find_fault({.collective = Collective::all_to_all, .in_place = true}, plans), HasSubstr("in use"));
}

TEST(Verifier, RejectsMisuseOfBoards) {
  const Domains domains = topology_of(8, 0);
  const std::vector<Plan> plans = plans_of({Collective::reduce}, algorithms_for(Collective::reduce).back(), domains);
  std::vector<Plan> skipping = plans;
  skipping[5].board_rounds.pop_back();
  EXPECT_THAT(find_fault_on_boards(domains, skipping), HasSubstr("out of step"));
  std::vector<Plan> overwriting = plans;
  overwriting[1].sends.push_back({plans[1].board_rounds.back(), 0, output(2), true});
  EXPECT_THAT(find_fault_on_boards(domains, overwriting), HasSubstr("block 2 twice"));
}

TEST(TwoLevel, EachHostSendsEachBlockOnce) {
  const Domains domains = topology_of(16, 0);
  const std::span all = algorithms_for(Collective::all_reduce);
  const std::vector<Plan> plans =
      plans_of({Collective::all_reduce}, *std::ranges::find(all, "two_level", &PlannedAlgorithm::name), domains);
  int leaving_host_zero = 0;
  for (int rank = 0; rank < 4; ++rank) {
    for (const Transfer& send : plans[rank].sends) leaving_host_zero += send.peer >= 4 ? 1 : 0;
  }
  EXPECT_EQ(leaving_host_zero, 12 + 4 * 3);  // The other hosts' blocks once, and its own to each of them.
}

}  // namespace
}  // namespace unisono::impl
