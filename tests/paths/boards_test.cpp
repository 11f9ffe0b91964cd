// Long calls on hosts with several ranks each, whose plans use boards.

#include "promises/common.h"
#include "support/conformance.h"
#include "support/hosts.h"

namespace unisono::testing {
namespace {

using ::testing::Each;

constexpr std::array kKindsWithBoards{Kind::all_reduce,     Kind::reduce,          Kind::broadcast,  Kind::all_gather,
                                      Kind::reduce_scatter, Kind::reduce_scatterv, Kind::all_gatherv};
constexpr const char* kTwoLevel =
    "all_reduce:two_level; reduce:two_level; broadcast:two_level; all_gather:two_level; all_gatherv:two_level;"
    "reduce_scatter:two_level; reduce_scatterv:two_level";
constexpr std::array kAllReduceTunings{"all_reduce:two_level", "all_reduce:two_level_doubling"};

// From empty blocks to several pieces of each. The barriers make one trip, and so take steps in between.
void calls_conform(Communicator& world) {
  for (const Kind kind : kKindsWithBoards) {
    const bool is_cut = kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::broadcast;
    for (const size_t count : {0, 3, 4099, is_cut ? 600'001 : 70'001}) {
      expect_conforms(world, {kind, count, UNISONO_BFLOAT16, UNISONO_AVERAGE, int(count % world.size()), count + 1});
      if (count % 2 == 1) world.barrier();
    }
  }
}

TEST(Boards, CallsConformOnEvenUnevenAndSingleRankHosts) {
  const ScopedVariable tune("UNISONO_TUNE", kTwoLevel);
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 0, 0, 1, 1, 1, 1}, calls_conform);
    hosts.run_ranks({1, 0, 1, 1, 0, 2, 1}, calls_conform);
  });
}

TEST(Boards, DefaultChoicesConformOneCallAfterAnother) {
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 1, 2, 2},
                    [](Communicator& world) { expect_random_calls_conform(world, 6 * kKindCount, 4 * kMiB); });
  });
}

TEST(Boards, DoublingBetweenHostsGivesTheReferenceBits) {
  const ScopedVariable tune("UNISONO_TUNE", "all_reduce:two_level_doubling");
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 1, 2, 2}, [](Communicator& world) {
      for (const unisono_type type : all_types()) {
        for (const unisono_op op : ops_of(type)) expect_conforms(world, {Kind::all_reduce, 1531, type, op});
      }
      for (const size_t count : {0, 1, 300'001})
        expect_conforms(world, {Kind::all_reduce, count, UNISONO_FLOAT16, UNISONO_AVERAGE, 0, count});
    });
  });
}

template <size_t Words>
void expect_users_operator_in_order(Communicator& world) {
  using Item = std::array<uint32_t, Words>;
  const Operator op = Operator::of<Item>([](Item left, const Item& right) {
    for (size_t word = 0; word < Words; ++word) left[word] = 3 * left[word] + right[word];
    return left;
  });
  std::vector<Item> data(3 * kMiB / sizeof(Item));
  for (uint32_t index = 0; Item& item : data) item.fill(index++ + world.rank());
  world.all_reduce(std::as_writable_bytes(std::span(data)), op);
  for (uint32_t index = 0; index < data.size(); ++index)
    ASSERT_EQ(data[index].back(), 3 * (4 * index + 1) + 4 * index + 9) << index;
}

TEST(Boards, UsersOperatorsAndScaledSumsKeepTheOrder) {
  for (const char* tuning : kAllReduceTunings) {
    const ScopedVariable tune("UNISONO_TUNE", tuning);
    Hosts::run(2, false, [](const Hosts& hosts) {
      hosts.run_ranks({0, 0, 1, 1}, [](Communicator& world) {
        expect_users_operator_in_order<3>(world);
        expect_users_operator_in_order<1000>(world);
        std::vector<int> whole(700'000, 10);
        world.all_reduce(whole, Operator::scaled_sum(world.rank() + 1));
        EXPECT_THAT(whole, Each(100));
      });
    });
  }
}

TEST(Boards, MemoryStaysSmallWhateverTheMessage) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 1}, [](Communicator& world) {
      std::vector<float> data(16 * kMiB, 1);
      const size_t before = proportional_memory();
      world.all_reduce(data, Op::sum);
      world.reduce(data, Op::sum, 1);
      world.broadcast(data, 2);
      EXPECT_LT(proportional_memory(), before + 16 * kMiB);
      world.barrier();
    });
  });
}

TEST(Boards, CountThatDiffersFailsOnAllRanksAndWritesNothing) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    // One rank or a whole host; by a plan too, or in one trip.
    for (const int first_odd_rank : {2, 3}) {
      for (const size_t odd_count : {1, 400'001}) {
        hosts.run_ranks({0, 0, 1, 1}, [&](Communicator& world) {
          const std::vector<int> in(world.rank() >= first_odd_rank ? odd_count : 400'000, 1);
          std::vector<int> out(in.size());
          EXPECT_THAT(error_of([&] { world.all_reduce(in, out, Op::sum); }),
                      IsError(UNISONO_MISMATCH, HasSubstr("call 1 ")));
          EXPECT_THAT(out, Each(0));
        });
      }
    }
  });
}

TEST(Boards, NeighbourThatLeavesInsteadOfPostingIsNamed) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 1}, [](Communicator& world) {
      if (world.rank() == 3) return world.close();
      std::vector<int> data(400'000);
      EXPECT_THAT(error_of([&] { world.all_reduce(data, Op::sum); }), IsError(UNISONO_RANK_LOST, HasSubstr("rank 3 ")));
    });
  });
}

}  // namespace
}  // namespace unisono::testing
