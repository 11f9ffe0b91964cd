// Short calls on a few hosts with several ranks each.

#include "promises/common.h"
#include "support/conformance.h"
#include "support/hosts.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

// Up to the longest that make one trip, where several agents share the traffic of two hosts, or one serves two.
void short_calls_conform(Communicator& world) {
  for (const Kind kind : all_kinds()) {
    for (const size_t count : {0, 1, 9, 300, 1000, 2500, 9000})
      expect_conforms(world, {kind, count, UNISONO_BFLOAT16, UNISONO_AVERAGE, int(count % world.size()), count + 1});
  }
}

TEST(OneTrip, CallsConformOnEvenAndUnevenHosts) {
  Hosts::run(5, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 0, 0, 1, 1, 1, 1}, short_calls_conform);
    hosts.run_ranks({1, 0, 1, 1, 0, 0, 1}, short_calls_conform);
    hosts.run_ranks({0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 2}, short_calls_conform);
  });
}

TEST(OneTrip, CallThatDiffersFailsOnAllRanks) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    for (const Scenario& odd : {Scenario{Kind::broadcast, 3}, {Kind::broadcast, 300000}, {Kind::all_to_allv, 3}}) {
      for (const int first_odd_rank : {3, 5}) {
        hosts.run_ranks({0, 0, 0, 1, 1, 1}, [&](Communicator& world) {
          const Scenario own = world.rank() >= first_odd_rank ? odd : Scenario{Kind::broadcast, 2};
          EXPECT_THAT(error_of([&] { expect_conforms(world, own); }), IsError(UNISONO_MISMATCH, HasSubstr("call 1 ")));
        });
      }
    }
  });
}

TEST(OneTrip, PartialResultsOfHostsGiveTheReferenceBits) {
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2}, [](Communicator& world) {
      for (const unisono_type type : all_types()) {
        for (const unisono_op op : ops_of(type)) {
          expect_conforms(world, {Kind::all_reduce, 1531, type, op});
          expect_conforms(world, {Kind::reduce, 3, type, op, (type + int(op)) % world.size()});
        }
      }
    });
  });
}

TEST(OneTrip, LongestSlicesAndOneElementMoreConform) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 0, 0, 1, 1, 1, 1}, [](Communicator& world) {
      for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::broadcast}) {
        for (const size_t count : {2049, 8192, 8193, 32767, 32768, 32769}) {
          for (const unisono_type type : {UNISONO_FLOAT32, UNISONO_FLOAT16})
            expect_conforms(world, {kind, count, type, UNISONO_SUM, int(count % world.size()), count});
        }
      }
    });
  });
}

// After a call that was too long, the next ones go by a plan without trying. The number of agents follows the lengths.
void pairwise_calls_grow_and_shrink(Communicator& world) {
  for (uint64_t call = 0; call < 60; ++call) {
    const size_t count = call % 20 == 2 ? 40'000 : call * call % 3000;
    for (const Kind kind : {Kind::gatherv, Kind::scatterv, Kind::all_to_allv})
      expect_conforms(world, {kind, count, UNISONO_FLOAT32, UNISONO_SUM, int(call % world.size()), call});
  }
}

TEST(OneTrip, PairwiseCallsConformWhileTheirLengthsGrowAndShrink) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 1, 0, 1, 1}, pairwise_calls_grow_and_shrink);
    hosts.run_ranks({0, 0, 0, 0, 0, 1, 1, 1, 1}, pairwise_calls_grow_and_shrink);
  });
}

TEST(OneTrip, FifteenCallsGoByAPlanAfterOneThatWasTooLong) {
  const std::string folder = shell("printf %s $(mktemp -d)").output;
  const ScopedVariable trace("UNISONO_TRACE", folder + "/trace");
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 1}, [](Communicator& world) {
      for (int call = 1; call <= 20; ++call) expect_conforms(world, {Kind::gatherv, call == 2 ? size_t{40'000} : 3});
    });
  });
  const std::string calls = R"( | grep '"name":"gatherv".*one_trip' | grep -o '"call":[0-9]*' | cut -d: -f2)";
  EXPECT_EQ(shell("cat " + folder + "/*" + calls + " | sort -nu | xargs; rm -r " + folder).output, "1 18 19 20\n");
}

// Only a plan connects the second rank of a host to the other host.
TEST(OneTrip, PairwiseCallTakesAPlanOnlyBeyondItsLongestBlock) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    for (const size_t bytes : {32'768, 32'769}) {
      hosts.run_ranks({0, 0, 1, 1}, [&](Communicator& world) {
        std::vector<uint8_t> all(4 * bytes);
        const auto gather_and_count_sockets = [&](size_t each) {
          world.gatherv(std::vector<uint8_t>(each, 7), all, {std::vector<size_t>(4, each)}, 0);
          world.barrier();
          const auto sockets = std::ranges::count(shell("ss -Htn").output, '\n');
          world.barrier();
          return sockets;
        };
        const auto before = gather_and_count_sockets(1);
        EXPECT_EQ(gather_and_count_sockets(bytes) > before, bytes > 32'768);
        EXPECT_THAT(all, ::testing::Each(world.rank() == 0 ? 7 : 0));
      });
    }
  });
}

TEST(OneTrip, RootOfAScatterInPlaceDoesNotWriteToItsInput) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 1}, [](Communicator& world) {
      static constexpr std::array kReadOnly{10, 11, 12, 13};
      int own = 0;
      const std::span out(world.rank() == 1 ? const_cast<int*>(&kReadOnly[1]) : &own, 1);
      world.scatter(kReadOnly, out, 1);
      EXPECT_EQ(out[0], 10 + world.rank());
      own = 0;
      world.scatterv(kReadOnly, {std::vector<size_t>(4, 1)}, out, 1);
      EXPECT_EQ(out[0], 10 + world.rank());
    });
  });
}

TEST(OneTrip, PairwiseLengthThatDiffersFailsOnAllRanksAndWritesNothing) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    for (const int odd_rank : {0, 3}) {
      hosts.run_ranks({0, 0, 1, 1}, [&](Communicator& world) {
        const std::vector<size_t> sent{2, world.rank() == odd_rank ? size_t{1} : 2, 2, 2};
        const std::vector<size_t> expected(4, 2);
        const std::vector<int> in(8, 1);
        std::vector<int> out(8);
        EXPECT_THAT(error_of([&] { world.all_to_allv(in, {sent}, out, {expected}); }),
                    IsError(UNISONO_MISMATCH, HasSubstr("sends 1 elements to rank 1")));
        EXPECT_THAT(out, ::testing::Each(0));
      });
    }
  });
}

void gather_into_room_for_two(int rank) {
  const unisono_comm_options options{.size = sizeof options, .accepts_shorter = 1};
  unisono_comm* handle = nullptr;
  ASSERT_EQ(unisono_comm_create(&options, &handle), UNISONO_OK);
  Communicator world = Communicator::adopt(handle);
  const std::vector<size_t> room(4, 2);
  std::vector<int> out(8, -1);
  world.gatherv(std::vector<int>(rank == 2 ? 2 : rank % 2, rank), out, {room}, 2);
  if (rank == 2) {
    EXPECT_THAT(out, ::testing::ElementsAre(-1, -1, 1, -1, 2, 2, 3, -1));
  }
  const auto overflow = [&] {
    world.gatherv(std::vector<int>(rank == 0 ? 3 : 2, rank), out, {room}, 2);
    world.barrier();
  };
  EXPECT_THAT(error_of(overflow), IsError(UNISONO_MISMATCH, HasSubstr("sends 3 elements to rank 2")));
}

TEST(OneTrip, ShorterBlocksMayBeAcceptedButNoLongerOnes) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    EXPECT_THAT(hosts.start({0, 0, 1, 1}, gather_into_room_for_two), ::testing::Each(0));
  });
}

}  // namespace
}  // namespace unisono::testing
