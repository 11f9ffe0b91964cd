#include <fmt/format.h>

#include <numeric>

#include "parts/checked_parts.h"
#include "support/networks.h"

namespace unisono::testing {
namespace {

RankBody random_parts(int divisions, size_t most_count) {
  return [=](Communicator& world) {
    Buffers buffers;
    expect_random_parts_conform(world, divisions, most_count, buffers);
  };
}

// Each is many pieces long. The division changes with every call, so each is first tried with a wrong one.
void reduce_long_parts(Communicator& world) {
  Random random(1);
  for (const auto& [type, out_type] : {std::pair(UNISONO_FLOAT32, UNISONO_FLOAT32),
                                       {UNISONO_FLOAT32, UNISONO_BFLOAT16},
                                       {UNISONO_FLOAT16, UNISONO_FLOAT16}}) {
    for (const bool scatters : {false, true}) {
      expect_parts_conform(world, {.cuts = random_cuts(world.size(), 5 + random() % 8, random),
                                   .scatters = scatters,
                                   .count = size_t{scatters ? 70'001U : 300'007U},
                                   .type = type,
                                   .out_type = out_type,
                                   .seed = random()});
    }
  }
}

class ThreadPartsOnRanks : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, ThreadPartsOnRanks, ::testing::Range(1, 17), ::testing::PrintToStringParamName());

TEST_P(ThreadPartsOnRanks, OneTo64PartsWithRandomCutsEqualTheReference) {
  run_threads(GetParam(), random_parts(64, 1500));
}

UNISONO_ON_EVERY_TRANSPORT(PartsOnEveryTransport);

TEST_P(PartsOnEveryTransport, RandomCutsEqualTheReference) {
  for (const int ranks : {2, 5, 8}) run(ranks, random_parts(20, 20'000));
}

TEST_P(PartsOnEveryTransport, LongPartsEqualTheReference) {
  for (const int ranks : {2, 3}) run(ranks, reduce_long_parts);
}

TEST(PartsOverTcp, UpTo16RanksEqualTheReference) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
  for (const int ranks : {1, 3, 4, 7, 11, 16}) run_processes(ranks, random_parts(10, 5000));
}

TEST(PartsOnHosts, ShortCallsMakeOneTripAndEqualTheReference) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 1}, [](Communicator& world) {
      random_parts(40, 4000)(world);
      reduce_long_parts(world);
    });
    hosts.run_ranks({0, 1, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0, 1}, random_parts(10, 5000));
  });
}

class PartsByPlan : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, PartsByPlan, ::testing::Values("doubling", "direct", "halving", "two_level"),
                         [](const auto& test) { return test.param; });

TEST_P(PartsByPlan, EqualTheReference) {
  const ScopedVariable tune("UNISONO_TUNE", fmt::format("all_reduce_parts:{};reduce_scatter_parts:{}", GetParam(),
                                                        GetParam() == "doubling" ? "halving" : GetParam()));
  for (const int ranks : {1, 6}) run_threads(ranks, random_parts(24, 3000));
  run_threads(3, [](Communicator& world) {
    reduce_long_parts(world);
    EXPECT_NE(world.counter(UNISONO_PLANNED_BYTES), 0);
    EXPECT_EQ(world.counter(UNISONO_SHARED_MEMORY_BYTES), 0);
  });
}

TEST(ThreadParts, HundredsOfPartsOnOneRankEqualTheReference) {
  run_threads(3, [](Communicator& world) {
    for (uint64_t seed = 0; seed < 4; ++seed)
      expect_parts_conform(world, {.cuts = {0, 1, 1023, 1500}, .count = 9, .op = UNISONO_AVERAGE, .seed = seed});
  });
}

TEST(ThreadParts, OnePartOnEachRankIsAnAllReduce) {
  run_threads(6, [](Communicator& world) {
    const std::array own{1.0F / float(world.rank() + 3), 1e7F * float(world.rank() % 3 - 1) + 0.7F};
    std::array<float, 2> over_parts{};
    std::array<float, 2> over_ranks{};
    world.all_reduce_parts(own, over_parts, Op::sum);
    world.all_reduce(own, over_ranks, Op::sum);
    EXPECT_EQ(over_parts, over_ranks);
  });
}

// Some ranks take the short way of a repeated call, while others hand their parts over in another form or hold others.
TEST(ThreadParts, RepeatedShortCallsEqualTheReferenceAlsoWhenTheCutsMove) {
  run_threads(4, [](Communicator& world) {
    const std::vector<size_t> even{0, 4, 8, 12, 16};
    const std::vector<size_t> moved{0, 4, 8, 11, 16};
    uint64_t seed = 0;
    for (const unisono_op op : {UNISONO_SUM, UNISONO_AVERAGE, UNISONO_MAX}) {
      for (const size_t count : {2, 300}) {
        for (int call = 0; call < 24; ++call)
          expect_parts_conform(world, {.cuts = call % 8 == 7 ? moved : even, .count = count, .op = op, .seed = ++seed});
      }
    }
  });
}

TEST(ThreadParts, ANarrowOutputIsRoundedOnce) {
  run_threads(2, [](Communicator& world) {
    constexpr uint16_t kJustAboveOne = 0x3f81;
    std::array<BFloat16, 1> out{};
    // Each rank's sum is a tie or less, which a rounding of its own would lose.
    const std::array floats = world.rank() == 0 ? std::array{1.0F, 0x1p-8F} : std::array{0x1p-20F, 0.0F};
    world.all_reduce_parts(floats, out, Op::sum);
    EXPECT_EQ(out[0].bits, kJustAboveOne);
    // As float32, this sum would be a tie.
    const std::array doubles = world.rank() == 0 ? std::array{1.0, 0x1p-8} : std::array{0x1p-40, 0.0};
    world.all_reduce_parts(doubles, out, Op::sum);
    EXPECT_EQ(out[0].bits, kJustAboveOne);
  });
}

// Neither associative nor commutative, so its result spells out the tree.
uint64_t mix(uint64_t left, uint64_t right) { return (left * 31 + 7) * (right | 1) + right; }

// NOLINTNEXTLINE(misc-no-recursion)
uint64_t mix_in_order(uint64_t first, uint64_t end) {
  if (end - first == 1) return first;
  const uint64_t middle = first + std::bit_floor(end - first - 1);
  return mix(mix_in_order(first, middle), mix_in_order(middle, end));
}

TEST(ThreadParts, TheUsersOperatorIsAppliedInTheTreeOrder) {
  run_threads(4, [](Communicator& world) {
    const std::array<uint64_t, 5> cuts{0, 3, 3, 14, 23};
    const Operator op = Operator::of<uint64_t>(mix);
    std::vector<uint64_t> parts(cuts[world.rank() + 1] - cuts[world.rank()]);
    std::iota(parts.begin(), parts.end(), cuts[world.rank()]);
    Accumulator<uint64_t> accumulator(1, op, cuts[world.rank()]);
    for (const uint64_t part : parts) accumulator.add(std::array{part});
    for (const Parts& given : {Parts(parts), Parts(accumulator, 23)}) {
      std::array<uint64_t, 1> out{};
      world.all_reduce_parts(given, out, op);
      EXPECT_EQ(out[0], mix_in_order(0, 23));
    }
  });
}

TEST(ThreadParts, APersistentCallReadsTheAccumulatorAtEachStart) {
  run_threads(2, [](Communicator& world) {
    Accumulator<int> accumulator(2, Op::sum, 0);
    std::array<int, 1> out{};
    Request request;
    world.reduce_scatter_parts(accumulator, out, Op::sum, {.persistent = true, .request = &request});
    for (int held = 1; held < 6; ++held) {
      accumulator.reset(size_t(world.rank()) * held);
      for (int part = 0; part < held; ++part) accumulator.add(std::array{1, 10});
      request.start();
      request.wait();
      EXPECT_EQ(out[0], held * (world.rank() == 0 ? 2 : 20));
    }
  });
}

TEST(ThreadParts, WithoutAnyPartOnlyASumHasAResult) {
  run_threads(2, [](Communicator& world) {
    std::array out{1.0F, 2.0F};
    world.all_reduce_parts(std::vector<float>(), out, Op::sum);
    EXPECT_EQ(out, (std::array{0.0F, 0.0F}));
    EXPECT_THAT(error_of([&] { world.all_reduce_parts(std::vector<float>(), out, Op::max); }),
                IsError(UNISONO_MISMATCH, HasSubstr("No rank has a part")));
  });
}

// Runs `call` once rightly, so that the division is known, and then with a fault on rank 1.
void expect_mismatch(Communicator& world, size_t count, const std::string& message,
                     const std::function<void(Communicator& comm, std::span<float> out, bool is_odd)>& call) {
  Communicator comm = world.duplicate();
  std::vector<float> out(count);
  call(comm, out, false);
  std::ranges::fill(out, -1);
  world.barrier();  // The failure must not reach a rank that is still in the first call.
  EXPECT_THAT(error_of([&] { call(comm, out, world.rank() == 1); }), IsError(UNISONO_MISMATCH, HasSubstr(message)));
  EXPECT_EQ(std::ranges::count(out, -1), count);
  world.barrier();
}

void disagree_on_parts(Communicator& world, size_t count) {
  const std::vector<float> two(2 * count, 1);
  expect_mismatch(world, count, "They hold 7 parts in all, and not 8", [&](auto& comm, auto out, bool is_odd) {
    comm.all_reduce_parts({std::span(two).first(is_odd ? count : 2 * count), 8}, out, Op::sum);
  });
  expect_mismatch(world, count, "total=9", [&](auto& comm, auto out, bool is_odd) {
    comm.all_reduce_parts({two, is_odd ? 9U : 8U}, out, Op::sum);
  });
  expect_mismatch(world, count, "output of bfloat16", [&](auto& comm, auto out, bool is_odd) {
    std::vector<BFloat16> narrow(count);
    is_odd ? comm.all_reduce_parts(two, narrow, Op::sum) : comm.all_reduce_parts(two, out, Op::sum);
  });
  expect_mismatch(world, count, "2 parts, accumulated from part 3 on", [&](auto& comm, auto out, bool is_odd) {
    Accumulator<float> accumulator(count, Op::sum, is_odd ? 3 : 2 * world.rank());
    for (int part = 0; part < 2; ++part) accumulator.add(std::span(two).first(count));
    comm.all_reduce_parts(accumulator, out, Op::sum);
  });
}

TEST_P(PartsOnEveryTransport, RanksThatDisagreeOnThePartsGetAMismatchAndNoOutput) {
  run(4, [](Communicator& world) {
    for (const size_t count : {3, 300'000}) disagree_on_parts(world, count);
  });
}

TEST_P(PartsOnEveryTransport, ALostRankIsNamed) {
  const auto body = [](int rank, const auto& join) {
    Communicator world = join();
    const std::vector<float> parts(6, 1);
    std::array<float, 2> out{};
    world.all_reduce_parts(parts, out, Op::sum);
    const auto go_on = [&] {
      world.barrier();
      if (rank == 2) _exit(0);
      world.all_reduce_parts(parts, out, Op::sum);
    };
    EXPECT_THAT(error_of(go_on), IsError(UNISONO_RANK_LOST, HasSubstr("rank 2")));
  };
  start(3, body);
}

TEST(ThreadParts, BadArgumentsAreRefusedAndTheCommunicatorGoesOn) {
  run_threads(2, [](Communicator& world) {
    std::array<float, 8> data{1, 2, 3, 4, 5, 6, 7, 8};
    std::array<float, 2> out{};
    std::array<int, 2> integers{};
    std::array<double, 2> doubles{};
    const auto refused = [](const char* message, const std::function<void()>& call) {
      EXPECT_THAT(error_of(call), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(message)));
    };
    const auto in_c = [&](const unisono_parts& parts, unisono_type out_type = UNISONO_FLOAT32) {
      return [=, &world, &out] {
        check(unisono_all_reduce_parts(world.get(), &parts, out.data(), 2, out_type, UNISONO_SUM, nullptr));
      };
    };
    const std::array<const void*, 2> pointers{data.data(), nullptr};
    constexpr size_t kSize = sizeof(unisono_parts);
    refused("is null", [&] {
      check(unisono_all_reduce_parts(world.get(), nullptr, out.data(), 2, UNISONO_FLOAT32, UNISONO_SUM, nullptr));
    });
    refused("the input is null", in_c({kSize, UNISONO_FLOAT32, 1}));
    refused("the input is null", in_c({kSize, UNISONO_FLOAT32, 2, nullptr, pointers.data()}));
    refused("one way only", in_c({kSize, UNISONO_FLOAT32, 1, data.data(), pointers.data()}));
    refused("at most 16777215 parts", in_c({kSize, UNISONO_FLOAT32, size_t{1} << 24, data.data()}));
    refused("266 is not a type", in_c({kSize, UNISONO_FLOAT32, 1, data.data()}, unisono_type(266)));
    refused("do not divide into parts of 2", [&] { world.all_reduce_parts(std::span(data).first(3), out, Op::sum); });
    refused("cannot have an output of int32", [&] { world.all_reduce_parts(data, integers, Op::sum); });
    refused("cannot have an output of float64", [&] { world.all_reduce_parts(data, doubles, Op::sum); });
    refused("has no bitwise_or", [&] { world.all_reduce_parts(data, out, Op::bitwise_or); });
    refused("one factor per rank", [&] { world.all_reduce_parts(data, out, Operator::scaled_sum(2.0F)); });
    refused("partly overlap", [&] { world.all_reduce_parts(data, std::span(data).subspan(1, 2), Op::sum); });
    refused("this rank's block",
            [&] { world.reduce_scatter_parts(data, std::span(data).subspan(2 - 2 * world.rank(), 2), Op::sum); });
    refused("have 3 elements, but the call needs 2",
            [&] { world.all_reduce_parts(Accumulator<float>(3, Op::sum, 0), out, Op::sum); });
    refused("another operator", [&] { world.all_reduce_parts(Accumulator<float>(2, Op::max, 0), out, Op::sum); });
    world.all_reduce_parts(data, out, Op::sum);
    EXPECT_EQ(out, (std::array{32.0F, 40.0F}));
  });
}

}  // namespace
}  // namespace unisono::testing
