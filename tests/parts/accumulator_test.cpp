#include "parts/checked_parts.h"

namespace unisono::testing {
namespace {

TEST(ThreadAccumulator, BadArgumentsAreRefusedAndNothingIsLost) {
  const auto refused = [](const char* message) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(message)); };
  constexpr size_t kMost = (size_t{1} << 24) - 1;
  EXPECT_THAT(error_of([] { Accumulator<float>(1, Op::bitwise_and, 0); }), refused("has no bitwise_and"));
  EXPECT_THAT(error_of([] { Accumulator<float>(1, Operator::scaled_sum(2.0F), 0); }), refused("one factor per rank"));
  EXPECT_THAT(error_of([] { Accumulator<float>(SIZE_MAX / 2, Op::sum, 0); }), refused("overflows"));
  EXPECT_THAT(error_of([] { Accumulator<float>(1, Op::sum, kMost + 1); }), refused("at most 16777215"));
  EXPECT_THAT(error_of([] { Accumulator<float>(1, Op::sum, kMost).add(std::array{1.0F}); }),
              refused("at most 16777215"));
  EXPECT_THAT(error_of([] { check(unisono_accumulator_add(nullptr, "")); }), refused("the accumulator is null"));
  EXPECT_EQ(unisono_accumulator_destroy(nullptr), UNISONO_OK);

  Accumulator<float> accumulator(1, Op::sum, 0);
  accumulator.add(std::array{2.0F});
  EXPECT_THAT(error_of([&] { accumulator.add(std::array{1.0F, 2.0F}); }), refused("has 2 elements"));
  EXPECT_THAT(error_of([&] { check(unisono_accumulator_add(accumulator.get(), nullptr)); }),
              refused("the part is null"));
  EXPECT_THAT(error_of([&] { accumulator.reset(kMost + 1); }), refused("at most"));
  accumulator.add(std::array{3.0F});
  std::array<float, 1> out{};
  Communicator::create_all(1).front().all_reduce_parts({accumulator, 2}, out, Op::sum);
  EXPECT_EQ(out[0], 5);
}

TEST(ThreadAccumulator, ACallLeavesItAsItIs) {
  Communicator world = std::move(Communicator::create_all(1).front());
  Accumulator<int> accumulator(1, Op::sum, 0);
  for (int part = 1; part <= 20; ++part) {
    accumulator.add(std::array{part});
    std::array<int, 1> out{};
    world.all_reduce_parts(accumulator, out, Op::sum);
    EXPECT_EQ(out[0], part * (part + 1) / 2);
  }
}

}  // namespace
}  // namespace unisono::testing
