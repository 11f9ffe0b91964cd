#include <list>

#include "support/job.h"

namespace unisono::testing {
namespace {

using ::testing::ElementsAre;

static_assert(TypeOf<int8_t>::value == UNISONO_INT8 && TypeOf<uint16_t>::value == UNISONO_UINT16);
static_assert(TypeOf<int>::value == UNISONO_INT32 && TypeOf<unsigned long long>::value == UNISONO_UINT64);
static_assert(Output<std::vector<float>&> && Output<std::span<float>>);
static_assert(!Output<std::vector<float>> && !Output<const std::vector<float>&> && !Output<std::span<const float>>);
static_assert(!Buffer<std::list<float>> && !Buffer<std::vector<std::string>>);
static_assert(!InputFor<std::vector<int>, std::vector<float>&>);

TEST(ThreadCppHeader, TypesAndCountsComeFromTheContainers) {
  run_threads(2, [](Communicator& world) {
    const int rank = world.rank();
    std::vector<double> data{1.0 + rank, 10.0 - rank};
    std::array<double, 2> out{};
    world.all_reduce(data, out, Op::max);
    EXPECT_THAT(out, ElementsAre(2, 10));
    world.all_to_all(data, out);
    EXPECT_THAT(out, rank == 0 ? ElementsAre(1, 2) : ElementsAre(10, 9));
    world.all_gather(std::array{5.0 + rank}, out);
    EXPECT_THAT(out, ElementsAre(5, 6));
    world.reduce_scatter(data, std::span(out).first(1), Op::average);
    EXPECT_EQ(out[0], rank == 0 ? 1.5 : 9.5);
    world.broadcast(data, 1);
    EXPECT_THAT(data, ElementsAre(2, 9));
    world.all_reduce(data, Op::product);
    EXPECT_THAT(data, ElementsAre(4, 81));
  });
}

TEST(ThreadCppHeader, SingleValuesAreReturned) {
  run_threads(3, [](Communicator& world) {
    EXPECT_EQ(world.all_reduce(world.rank() + 1, Op::product), 6);
    EXPECT_EQ(world.broadcast(world.rank() * 1.5, 2), 3.0);
    EXPECT_EQ(world.all_reduce(Indexed<float>{world.rank() == 0 ? 1.0F : 7.0F, world.rank()}, Op::maxloc).index, 1);
    EXPECT_EQ(world.all_reduce(std::complex<float>(0, 1), Op::product), std::complex<float>(0, -1));
  });
}

TEST(ThreadCppHeader, LengthsThatDoNotFitAreRefused) {
  run_threads(2, [](Communicator& world) {
    std::vector<int> three(3);
    std::vector<int> four(4);
    const auto says = [](const char* text) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(text)); };
    EXPECT_THAT(error_of([&] { world.all_reduce(four, three, Op::sum); }),
                says("output has 3 elements, but the call needs 4"));
    EXPECT_THAT(error_of([&] { world.all_gather(three, four); }), says("needs 6"));
    EXPECT_THAT(error_of([&] { world.reduce_scatter(four, three, Op::sum); }), says("needs 6"));
    EXPECT_THAT(error_of([&] { world.all_to_all(three, three); }), says("needs 2"));
  });
}

TEST(ThreadCppHeader, ClosedCommunicatorRefusesCalls) {
  Communicator world;
  EXPECT_EQ(world.size(), 1);
  world.close();
  EXPECT_THAT(error_of([&] { world.barrier(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("null")));
}

}  // namespace
}  // namespace unisono::testing
