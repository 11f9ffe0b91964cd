#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "support/networks.h"

namespace unisono::testing {
namespace {

// Rank 0 has and rank 1 wants. Rank 2 is told as well.
void expect_refusal(Communicator& world, const std::vector<Shard>& have, const std::vector<Shard>& want,
                    const std::string& message) {
  const std::vector<Shard> none;
  EXPECT_THAT(
      error_of([&] { std::ignore = world.reshard(world.rank() == 0 ? have : none, world.rank() == 1 ? want : none); }),
      IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(message)));
  EXPECT_EQ(world.all_reduce(1, Op::sum), world.size());
}

TEST(ThreadReshardRefusals, EveryRankLearnsTheTensorsName) {
  run_threads(3, [](Communicator& world) {
    std::vector<float> floats(6);
    std::vector<int> integers(6);
    std::vector<BFloat16> halves(6);
    const ShardLayout top{{2, 3}, {4, 3}};
    expect_refusal(world, {{"w", floats, top}}, {{"w", floats, {{2, 3}, {4, 3}, {1, 0}}}},
                   R"(rank 1 wants [2:3, 0:3] of "w", which no rank has)");
    expect_refusal(world, {{"w", floats, top}}, {{"a\nb", floats, top}}, "no rank has a tensor of that name");
    expect_refusal(world, {{"w", floats, top}}, {{"w", floats, {{2, 3}}}},
                   R"(rank 0 has "w" with a whole shape of [4, 3], but rank 1 wants it with [2, 3])");
    expect_refusal(world, {{"w", floats, top}}, {{"w", integers, top}},
                   R"(rank 0 has "w" as float32, but rank 1 wants it as int32)");
    expect_refusal(world, {{"w", halves, top}}, {{"w", floats, top}}, "but rank 1 wants it as float32");
    expect_refusal(world, {{"w", floats, top}, {"w", halves, top}}, {}, "but rank 0 has it as bfloat16");
    expect_refusal(world, {}, {{"w", floats, {{2, 3}, {4, 3}, {3, 0}}}},
                   R"(on rank 1, a shard of "w" has 2 elements from 3 on along axis 0)");
    expect_refusal(world, {{"w", floats, {{2, 3}, {4, 3}, {SIZE_MAX, 0}}}}, {}, "along axis 0");
    expect_refusal(world, {}, {{"w", floats, {.shape = {2, 3}, .strides = {0, 1}}}}, "a stride of 0 on axis 0");
  });
}

TEST(ThreadReshardRefusals, MalformedArgumentsDoNothing) {
  run_threads(1, [](Communicator& world) {
    std::array<float, 2> data{};
    const std::array<size_t, 2> shape{1, 2};
    const std::array<size_t, 2> huge{SIZE_MAX / 2, 2};
    const auto create = [&](unisono_shard shard, const unisono_options* options = nullptr) {
      unisono_reshard* plan = nullptr;
      return error_of([&] { check(unisono_reshard_create(world.get(), &shard, 1, nullptr, 0, options, &plan)); });
    };
    const auto refused = [](const char* message) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(message)); };
    const auto shard = [&](const char* name, void* memory, int type, int dimensions, const size_t* lengths) {
      return unisono_shard{name, memory, unisono_type(type), dimensions, lengths, nullptr, nullptr, nullptr};
    };
    void* const odd = reinterpret_cast<char*>(data.data()) + 1;
    EXPECT_THAT(create(shard(nullptr, data.data(), UNISONO_FLOAT32, 2, shape.data())), refused("null for its name"));
    EXPECT_THAT(create(shard("w", nullptr, UNISONO_FLOAT32, 2, shape.data())), refused("null for its data"));
    EXPECT_THAT(create(shard("w", odd, UNISONO_FLOAT32, 2, shape.data())), refused("not aligned"));
    EXPECT_THAT(create(shard("w", data.data(), 99, 2, shape.data())), refused("not a type"));
    EXPECT_THAT(create(shard("w", data.data(), UNISONO_FLOAT32, -1, shape.data())), refused("-1 dimensions"));
    EXPECT_THAT(create(shard("w", data.data(), UNISONO_FLOAT32, 2, nullptr)), refused("null for its shape"));
    EXPECT_THAT(create(shard("w", data.data(), UNISONO_FLOAT32, 2, huge.data())), refused("more elements"));
    EXPECT_THAT(error_of([&] { std::ignore = Shard("w", data, {{3}}); }), refused("layout needs 3"));
    EXPECT_THAT(error_of([&] { std::ignore = world.reshard({}, {{"w", std::as_const(data), {{2}}}}); }),
                refused("const"));

    ReshardPlan plan = world.reshard({}, {});
    Request request;
    const auto unsupported = [](const char* message) { return IsError(UNISONO_UNSUPPORTED, HasSubstr(message)); };
    EXPECT_THAT(error_of([&] { plan.run(false, {.stream = &plan}); }),
                IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("has not started CUDA")));
    EXPECT_THAT(error_of([&] { plan.run(false, {.request = &request}); }), unsupported("no request"));
    EXPECT_THAT(error_of([&] { group([&] { plan.run(); }); }), unsupported("group"));
    plan.run();
  });
}

TEST(ThreadReshardRefusals, APlanOutlivesItsCommunicator) {
  run_threads(2, [](Communicator& world) {
    ReshardPlan plan = world.duplicate().reshard({}, {});
    EXPECT_THAT(error_of([&] { plan.run(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("has been destroyed")));
  });
}

TEST(ThreadReshardRefusals, RunsThatDifferAreAMismatch) {
  run_threads(2, [](Communicator& world) {
    for (const bool differs_in_plan : {false, true}) {
      Communicator copy = world.duplicate();
      std::array plans{copy.reshard({}, {}), copy.reshard({}, {})};
      const bool is_odd = world.rank() == 1;
      EXPECT_THAT(error_of([&] { plans.at(is_odd && differs_in_plan ? 1 : 0).run(is_odd && !differs_in_plan); }),
                  IsError(UNISONO_MISMATCH, HasSubstr("rank 1: the plan from call")));
    }
  });
}

UNISONO_ON_EVERY_TRANSPORT(ReshardFailures);

// It dies in the middle of the run, since half of its weights are not there to be read.
TEST_P(ReshardFailures, ASourceThatDiesIsNamedToEveryTaker) {
  constexpr size_t kBytes = 48 * kMiB;
  start(
      3,
      [](int rank, const auto& join) {
        Communicator world = join();
        auto* const memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        const std::vector<Shard> all{{"w", std::span(static_cast<std::byte*>(memory), kBytes), {{kBytes}}}};
        ReshardPlan plan = rank == 0 ? world.reshard(all, {}) : world.reshard({}, all);
        if (rank == 0) {
          std::signal(SIGSEGV, [](int /*signal*/) { _exit(7); });
          mprotect(static_cast<std::byte*>(memory) + kBytes / 2, kBytes / 2, PROT_NONE);
        }
        EXPECT_THAT(error_of([&] { plan.run(true); }), IsError(UNISONO_RANK_LOST, HasSubstr("rank 0 (")));
      },
      [](const std::vector<int>& statuses) { EXPECT_THAT(statuses, ::testing::ElementsAre(7, 0, 0)); });
}

}  // namespace
}  // namespace unisono::testing
