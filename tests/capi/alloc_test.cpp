#include <sys/prctl.h>
#include <unistd.h>

#include <fstream>

#include "support/conformance.h"

namespace unisono::testing {
namespace {

using ::testing::Each;
using SharedFloats = std::vector<float, Allocator<float>>;

class SharedBuffers final : public Buffers {
 public:
  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    return {Allocator<std::byte>().allocate(bytes), unisono_free};
  }
};

size_t mapped_heaps() {
  size_t count = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    size_t dash = 0;
    const size_t start = std::stoull(line, &dash, 16);
    count += size_t{line.find("memfd:unisono") != std::string::npos &&
                    std::stoull(line.substr(dash + 1), nullptr, 16) - start >= 1024 * kMiB};
  }
  return count;
}

TEST(Alloc, RanksMapEachOtherAndConform) {
  run_processes(3, [](Communicator& world) {
    SharedBuffers buffers;
    const size_t inherited = mapped_heaps();
    expect_random_calls_conform(world, 6 * kKindCount, 4 * kMiB, buffers);
    expect_conforms(world, {.count = 9 * kMiB}, buffers);
    EXPECT_EQ(mapped_heaps() - inherited, 3);
  });
}

TEST(Alloc, RanksMayDifferFromCallToCall) {
  run_processes(
      2,
      [](Communicator& world) {
        SharedBuffers shared;
        Buffers plain;
        for (const int sharing : {1, 4, 3, 0, 4}) {
          expect_random_calls_conform(world, kKindCount, kMiB, world.rank() < sharing ? shared : plain, sharing);
        }
      },
      2);
}

TEST(Alloc, RanksThatMayNotMapEachOtherCopy) {
  const Id id = create_id();
  expect_success(in_processes(2, [&](int rank) {
    constexpr uid_t kNobody = 65534;
    ASSERT_TRUE(getuid() != 0 || setuid(kNobody) == 0);
    prctl(PR_SET_DUMPABLE, rank);
    Communicator world(id, rank, 2, {.timeout = kPatience});
    SharedBuffers buffers;
    const size_t inherited = mapped_heaps();
    for (const Kind kind : all_kinds()) expect_conforms(world, {.kind = kind, .count = 5000}, buffers);
    EXPECT_EQ(mapped_heaps() - inherited, 2 - rank);
  }));
}

TEST(Alloc, MismatchIsFoundBeforeAnyBufferIsTouched) {
  run_processes(2, [](Communicator& world) {
    SharedFloats data(5000 + world.rank(), 1);
    EXPECT_THAT(error_of([&] { world.all_reduce(data, Op::sum); }), IsError(UNISONO_MISMATCH, HasSubstr("call 1 ")));
    EXPECT_THAT(data, Each(1));
  });
}

TEST(Alloc, FreedMemoryIsReleasedAndComesBackZeroed) {
  run_processes(2, [](Communicator& world) {
    const size_t before = proportional_memory();
    for (int round = 0; round < 3; ++round) {
      SharedBuffers buffers;
      const std::shared_ptr<std::byte> memory = buffers.allocate(32 * kMiB + round);
      const std::span data(memory.get(), 32 * kMiB);
      EXPECT_EQ(std::ranges::count(data, std::byte{}), data.size());
      std::ranges::fill(data, std::byte{1});
      world.all_reduce(data, Op::sum);
    }
    world.barrier();
    EXPECT_LT(proportional_memory(), before + 8 * kMiB);
  });
}

TEST(Alloc, MisuseIsRefusedAndAChildCannotFreeItsParentsMemory) {
  SharedFloats data(5000, 1);
  void* memory = &memory;
  EXPECT_EQ(unisono_free(memory), UNISONO_INVALID_ARGUMENT);
  EXPECT_EQ(unisono_free(&data[1]), UNISONO_INVALID_ARGUMENT);
  EXPECT_EQ(unisono_alloc(SIZE_MAX, &memory), UNISONO_OUT_OF_MEMORY);
  EXPECT_EQ(unisono_free(memory), UNISONO_OK);
  EXPECT_EQ(Child([&] { SharedFloats(9000, 2).swap(data); }).wait(), 0);
  EXPECT_THAT(data, Each(1));
}

}  // namespace
}  // namespace unisono::testing
