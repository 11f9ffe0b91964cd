#include <bit>

#include "support/job.h"
#include "support/reference.h"

namespace unisono::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// Neither commutative nor associative, so only the reduction order itself gives the right value.
struct Triple {
  std::array<uint32_t, 3> words;
  bool operator==(const Triple&) const = default;
};

Triple mix(const Triple& left, const Triple& right) {
  return {{3 * left.words[0] + right.words[1], 5 * left.words[1] ^ right.words[2], 7 * left.words[2] - right.words[0]}};
}

Triple expected_mix(uint32_t first, uint32_t end, uint32_t index) {
  if (end - first == 1) return {{first + 1, index, first * index}};
  const uint32_t middle = first + std::bit_floor(end - first - 1);
  return mix(expected_mix(first, middle, index), expected_mix(middle, end, index));
}

constexpr std::array kTunings{"all_reduce:doubling", "all_reduce:direct", "all_reduce:halving", "all_reduce:two_level"};

TEST(ThreadOperators, UsersOperatorIsAppliedInTheReductionOrderToWholeItems) {
  for (const char* tuning : kTunings) {
    const ScopedVariable tune("UNISONO_TUNE", tuning);
    run_threads(7, [](Communicator& world) {
      const Operator op = Operator::of<Triple>(mix);
      std::vector<Triple> data(30011);
      for (uint32_t i = 0; i < data.size(); ++i) data[i] = expected_mix(world.rank(), world.rank() + 1, i);
      std::vector<Triple> prefix = data;
      world.all_reduce(std::as_writable_bytes(std::span(data)), op);
      world.scan(std::as_writable_bytes(std::span(prefix)), op);
      for (uint32_t i = 0; i < data.size(); i += 7) {
        ASSERT_EQ(data[i], expected_mix(0, 7, i));
        ASSERT_EQ(prefix[i], expected_mix(0, world.rank() + 1, i));
      }
    });
  }
}

TEST(ThreadOperators, ScaledSumTakesEachRanksOwnFactorAndRoundsOnce) {
  for (const char* tuning : kTunings) {
    const ScopedVariable tune("UNISONO_TUNE", tuning);
    run_threads(5, [](Communicator& world) {
      std::vector<int> whole(100000, 10);
      world.all_reduce(whole, Operator::scaled_sum(world.rank() + 1));
      EXPECT_EQ(whole, std::vector<int>(100000, 150));
      // Five times 1.5 * 183 is 1372.5, which rounds to 1376. Rounding each product first would give 1368.
      std::vector<BFloat16> narrow(70000, {0x4337});
      world.all_reduce(narrow, Operator::scaled_sum(BFloat16{0x3fc0}));
      EXPECT_EQ(narrow.back().bits, 0x44ac);
    });
  }
}

// Each call gets the triples of rank `rank` with the indices from 0 on.
void every_reduction_mixes(Communicator& world, uint32_t count) {
  SCOPED_TRACE(count);
  const Operator op = Operator::of<Triple>(mix);
  const auto rank = uint32_t(world.rank());
  const auto ranks = uint32_t(world.size());
  std::vector<Triple> in(size_t{count} * ranks);
  for (uint32_t i = 0; i < in.size(); ++i) in[i] = expected_mix(rank, rank + 1, i);
  std::vector<Triple> out(count);
  const auto all = std::as_bytes(std::span(in));
  const auto one = all.first(count * sizeof(Triple));
  const auto result = std::as_writable_bytes(std::span(out));
  const auto expect = [&](uint32_t end, uint32_t first_index) {
    for (uint32_t i = 0; i < count && end != 0; ++i) ASSERT_EQ(out[i], expected_mix(0, end, first_index + i));
    std::ranges::fill(out, Triple{});
  };
  world.all_reduce(one, result, op);
  expect(ranks, 0);
  world.reduce(one, result, op, 1);
  expect(rank == 1 ? ranks : 0, 0);
  world.scan(one, result, op);
  expect(rank + 1, 0);
  world.exscan(one, result, op);
  expect(rank, 0);
  world.reduce_scatter(all, result, op);
  expect(ranks, rank * count);
  const std::vector<size_t> counts(ranks, result.size());
  world.reduce_scatterv(all, {counts}, result, op);
  expect(ranks, rank * count);
}

void every_reduction_scales(Communicator& world, size_t count) {
  const Operator op = Operator::scaled_sum(world.rank() + 1);
  const auto sum_up_to = [](int ranks) { return 5 * ranks * (ranks + 1); };
  const std::vector<int> in(count * world.size(), 10);
  std::vector<int> out(count);
  world.reduce_scatter(in, out, op);
  EXPECT_THAT(out, Each(sum_up_to(world.size())));
  world.scan(std::span(in).first(count), out, op);
  EXPECT_THAT(out, Each(sum_up_to(world.rank() + 1)));
  world.reduce(std::span(in).first(count), out, op, 0);
  EXPECT_THAT(out, Each(sum_up_to(world.rank() == 0 ? world.size() : world.rank() + 1)));
}

void users_operators_in_shared_memory(Communicator& world) {
  for (const uint32_t count : {1, 30, 300, 3001, 30011}) {
    every_reduction_mixes(world, count);
    every_reduction_scales(world, count);
  }
  EXPECT_EQ(world.counter(UNISONO_PLANNED_BYTES), 0);
}

TEST(ThreadOperators, UsersOperatorsGoThroughSharedMemory) { run_threads(3, users_operators_in_shared_memory); }

TEST(Operators, UsersOperatorsGoThroughSharedMemory) {
  for (const int ranks : {2, 7}) run_processes(ranks, users_operators_in_shared_memory);
}

TEST(ThreadOperators, ItemsOfDifferentLengthsAreAMismatch) {
  run_threads(2, [](Communicator& world) {
    const Operator op = world.rank() == 0 ? Operator::of<Triple>(mix) : Operator::of<uint64_t>(std::plus());
    std::vector<std::byte> data(24 * kKiB);
    EXPECT_THAT(error_of([&] { world.all_reduce(data, op); }),
                IsError(UNISONO_MISMATCH, AllOf(HasSubstr("items of 12 elements"), HasSubstr("items of 8 elements"))));
  });
}

TEST(ThreadOperators, ReduceLocalEqualsTwoRanks) {
  Random random(5);
  for (const unisono_type type : all_types()) {
    for (const unisono_op op : ops_of(type)) {
      const std::array sides{random_elements(type, 9001, random), random_elements(type, 9001, random)};
      Bytes result = sides[1];
      check(unisono_reduce_local(sides[0].data(), result.data(), 9001, type, op, nullptr));
      EXPECT_EQ(first_difference(type, result, reference_reduce(type, op, sides)), 9001);
    }
  }
  const std::array left{10, 20};
  std::array right{1, 2};
  const Operator minus = Operator::of<int>(std::minus());
  Request request;
  reduce_local(left, right, minus, {.persistent = true, .request = &request});
  EXPECT_THAT(right, ElementsAre(1, 2));
  request.start();
  request.wait();
  EXPECT_THAT(right, ElementsAre(9, 18));
}

TEST(ThreadOperators, MisuseIsRefused) {
  Communicator world;
  std::vector<float> data(4, 1);
  const auto says = [](const char* text) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(text)); };
  EXPECT_THAT(error_of([&] { world.all_reduce(data, Operator::scaled_sum(2.0)); }),
              says("is for float64, but the call has float32"));
  EXPECT_THAT(error_of([&] { world.all_reduce(data, Operator::of<Triple>(mix)); }),
              says("do not divide into the operator's items of 12 bytes"));
  const Op destroyed = Operator::scaled_sum(2.0F);
  EXPECT_THAT(error_of([&] { world.all_reduce(data, destroyed); }), says("is not an operator"));
  EXPECT_EQ(unisono_op_destroy(UNISONO_SUM), UNISONO_INVALID_ARGUMENT);
  EXPECT_THAT(data, Each(1));
}

}  // namespace
}  // namespace unisono::testing
