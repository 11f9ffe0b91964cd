// Calls that differ although they move the same bytes, or none.

#include "promises/common.h"

namespace unisono::testing {
namespace {

auto is_mismatch_of(const std::string& one, const std::string& other) {
  return IsError(UNISONO_MISMATCH, AllOf(HasSubstr(one), HasSubstr(other)));
}

void fan(Communicator& world, const std::string& name, int root) {
  name == "fan_in" ? world.fan_in(root) : world.fan_out(root);
}

UNISONO_ON_EVERY_TRANSPORT(Differences);

TEST_P(Differences, RootsOfAFanAreReportedByTheNextCollectiveAtTheLatest) {
  for (const std::string name : {"fan_out", "fan_in"}) {
    for (const std::vector<int>& roots : {std::vector{0, 1}, {1, 0}, {0, 0, 1}, {0, 1, 1, 1}}) {
      SCOPED_TRACE(name + " with roots " + ::testing::PrintToString(roots));
      run(int(roots.size()), [&](Communicator& world) {
        EXPECT_THAT(prompt_error_of([&] {
                      fan(world, name, roots[world.rank()]);
                      world.barrier();
                    }),
                    is_mismatch_of(name + "(root=0)", name + "(root=1)"));
      });
    }
  }
}

// Neither rank waits for the other, so only destroy is left to tell.
TEST_P(Differences, RootsOfALastFanAreReportedToTheRankThatDestroysLast) {
  for (const std::string name : {"fan_out", "fan_in"}) {
    for (const int last : {0, 1}) {
      const Steps steps;
      run(2, [&](Communicator& world) {
        Error error = prompt_error_of([&] { fan(world, name, name == "fan_out" ? world.rank() : 1 - world.rank()); });
        if (world.rank() == last) steps.await(1);
        const Error at_the_end = prompt_error_of([&] { world.close(); });
        steps.take();
        if (error.status() == UNISONO_OK) error = at_the_end;
        if (world.rank() != last && error.status() == UNISONO_OK) return;
        EXPECT_THAT(error, is_mismatch_of(name + "(root=0)", name + "(root=1)"));
      });
    }
  }
}

TEST_P(Differences, SplitAndDuplicateAreNamedAsTheUserCalledThem) {
  const NamedCall split{"split", [](Communicator& world) { std::ignore = world.split(0, 0, {.name = "part"}); }};
  const NamedCall duplicate{"duplicate", [](Communicator& world) { std::ignore = world.duplicate({.name = "part"}); }};
  const NamedCall barrier{"barrier", [](Communicator& world) { world.barrier(); }};
  // As many bytes as a colour and a key.
  const NamedCall all_gather{"all_gather", [](Communicator& world) {
                               std::array<int32_t, 6> all{};
                               world.all_gather(std::array<int32_t, 2>{}, all);
                             }};
  for (const std::array<NamedCall, 2>& calls :
       {std::array{split, all_gather}, {all_gather, duplicate}, {split, duplicate}, {barrier, split}}) {
    run(3, [&](Communicator& world) {
      EXPECT_THAT(prompt_error_of([&] { calls[world.rank() / 2].make(world); }),
                  is_mismatch_of(calls[0].name, calls[1].name));
    });
  }
}

TEST_P(Differences, RanksThatListEachOtherInDifferentSubsetsAreTold) {
  using List = std::vector<int>;
  for (const std::array<List, 2>& lists :
       {std::array{List{0, 1}, List{1, 0}}, {List{0, 1}, List{0, 1, 2}}, {List{2, 0, 1}, List{2, 1, 0}}}) {
    SCOPED_TRACE(::testing::PrintToString(lists));
    const Steps steps;
    run(3, [&](Communicator& world) {
      if (world.rank() != 2) {
        EXPECT_THAT(prompt_error_of([&] { std::ignore = world.subset(lists[world.rank()], {.name = "part"}); }),
                    IsError(UNISONO_MISMATCH, HasSubstr("subset")));
      }
      steps.take();
      eventually([&] { return steps.taken() == 3; }, 2 * kPatience);
    });
  }
}

TEST_P(Differences, OverlappingSubsetsThatAreMadeInOneOrderAreNoMismatch) {
  run(4, [](Communicator& world) {
    // Rank 1 waits for rank 0, which is still in a subset that does not list rank 1.
    if (world.rank() == 3) std::this_thread::sleep_for(300ms);
    for (const std::vector<int>& list : {std::vector{0, 3}, {1, 0}, {0, 1}, {0, 1}, {2, 1, 0}, {3, 2}, {0, 1, 2, 3}}) {
      if (std::ranges::count(list, world.rank()) == 0) continue;
      Communicator part = world.subset(list);
      std::vector<int> members(list.size());
      part.all_gather(std::array{world.rank()}, members);
      EXPECT_EQ(members, list);
    }
  });
}

TEST_P(Differences, RootOfShortBroadcastsIsToldWithin16Calls) {
  const Steps steps;
  run(2, [&](Communicator& world) {
    int returned = 0;
    const Error error = prompt_error_of([&] {
      if (world.rank() == 1) {
        // The root gets every chance to run ahead.
        eventually([&] { return steps.taken() > 16; }, 200ms);
        world.barrier();
      }
      for (; returned < 100; ++returned, steps.take()) std::ignore = world.broadcast(1, 0);
      world.barrier();
    });
    EXPECT_THAT(error, IsError(UNISONO_MISMATCH, HasSubstr("differs between ranks")));
    EXPECT_LE(returned, 16);
  });
}

TEST_P(Differences, SenderOfAWrongMessageIsToldByDestroy) {
  run(2, [](Communicator& world) {
    std::array<float, 1> data{};
    const auto mismatch = is_mismatch_of("int32", "float32");
    if (world.rank() == 1) {
      EXPECT_THAT(error_of([&] { world.receive(data, 0); }), mismatch);
      return;
    }
    error_of([&] { world.send(std::array{1}, 1); });
    EXPECT_THAT(failure_of(world), mismatch);
    EXPECT_THAT(error_of([&] { world.close(); }), mismatch);
  });
}

TEST_P(Differences, MessageThatIsOneElementOffWritesNothing) {
  for (const std::array<size_t, 2> bytes : {std::array{kShort, kShort + 1}, {kShort + 1, kShort}, {0, 1}}) {
    run(2, [&](Communicator& world) {
      std::vector<uint8_t> data(bytes[world.rank()], world.rank());
      EXPECT_THAT(prompt_error_of([&] {
                    world.rank() == 0 ? world.send(data, 1) : world.receive(data, 0);
                    world.barrier();
                  }),
                  IsError(UNISONO_MISMATCH, HasSubstr("differs from its receive")));
      EXPECT_THAT(data, Each(world.rank()));
    });
  }
}

TEST(ThreadDifferences, UsersFunctionIsToldFromABuiltInOperatorButNotFromAnotherFunction) {
  run_threads(2, [](Communicator& world) {
    const Operator own = world.rank() == 0 ? Operator::of<int>(std::plus()) : Operator::of<int>(std::multiplies());
    EXPECT_EQ(world.all_reduce(2, own), 4);
    EXPECT_EQ(error_of([&] { std::ignore = world.all_reduce(2, world.rank() == 0 ? Op(own) : Op::sum); }).status(),
              UNISONO_MISMATCH);
  });
}

}  // namespace
}  // namespace unisono::testing
