#include <numeric>

#include "support/job.h"
#include "support/reference.h"

namespace unisono::testing {
namespace {

// Only rank 1 makes the bad call. It must change no buffer, and leave the communicator working.
void expect_refused(const std::function<unisono_status(unisono_comm*, float*)>& call, const std::string& cause,
                    unisono_status status = UNISONO_INVALID_ARGUMENT) {
  run_threads(2, [&](Communicator& world) {
    std::vector<float> buffer(64);
    std::iota(buffer.begin(), buffer.end(), 1);
    const std::vector<float> before = buffer;
    if (world.rank() == 1) {
      EXPECT_THAT(error_of([&] { check(call(world.get(), buffer.data())); }), IsError(status, HasSubstr(cause)));
    }
    EXPECT_EQ(buffer, before);
    EXPECT_EQ(world.all_reduce(1, Op::sum), 2);
  });
}

unisono_status sum(unisono_comm* comm, const void* in, void* out, size_t count,
                   const unisono_options* options = nullptr) {
  return unisono_all_reduce(comm, in, out, count, UNISONO_FLOAT32, UNISONO_SUM, options);
}

TEST(ThreadArguments, NullsAreNamed) {
  expect_refused([](auto* /*comm*/, float* data) { return sum(nullptr, data, data, 4); },
                 "unisono_all_reduce: the communicator is null");
  expect_refused([](auto* comm, float* data) { return sum(comm, nullptr, data, 4); }, "the input is null");
  expect_refused([](auto* comm, float* data) { return sum(comm, data, nullptr, 4); }, "the output is null");
  EXPECT_EQ(unisono_comm_create(nullptr, nullptr), UNISONO_INVALID_ARGUMENT);
  EXPECT_EQ(unisono_comm_destroy(nullptr), UNISONO_OK);
  EXPECT_EQ(unisono_comm_rank(nullptr), -1);
}

TEST(ThreadArguments, EmptyBuffersMayBeNull) {
  run_threads(2, [](Communicator& world) { EXPECT_EQ(sum(world.get(), nullptr, nullptr, 0), UNISONO_OK); });
}

TEST(ThreadArguments, RootMustBeARank) {
  for (const int root : {-1, 2}) {
    expect_refused(
        [&](auto* comm, float* data) { return unisono_broadcast(comm, data, 4, UNISONO_FLOAT32, root, nullptr); },
        "the root is " + std::to_string(root) + ", but the ranks are 0 to 1");
  }
}

TEST(ThreadArguments, UnknownTypesAndOperatorsAreRefused) {
  expect_refused(
      [](auto* comm, float* data) {
        return unisono_all_reduce(comm, data, data, 4, unisono_type(99), UNISONO_SUM, nullptr);
      },
      "99 is not a type");
  expect_refused(
      [](auto* comm, float* data) {
        return unisono_all_reduce(comm, data, data, 4, UNISONO_INT8, unisono_op(-1), nullptr);
      },
      "-1 is not an operator");
  expect_refused(
      [](auto* comm, float* data) {
        return unisono_all_reduce(comm, data, data, 4, UNISONO_FLOAT32, UNISONO_BITWISE_OR, nullptr);
      },
      "float32 has no bitwise_or. Its operators are sum, product, min, max, average.");
}

TEST(ThreadArguments, EachTypeTakesExactlyItsOperators) {
  run_threads(1, [](Communicator& world) {
    for (const unisono_type type : all_types()) {
      std::vector<unisono_op> accepted;
      for (int op = 0; unisono_op_name(unisono_op(op)) != nullptr; ++op) {
        if (unisono_all_reduce(world.get(), nullptr, nullptr, 0, type, unisono_op(op), nullptr) == UNISONO_OK) {
          accepted.push_back(unisono_op(op));
        }
      }
      EXPECT_THAT(accepted, ::testing::UnorderedElementsAreArray(ops_of(type))) << unisono_type_name(type);
    }
  });
}

TEST(ThreadArguments, PartlyOverlappingBuffersAreRefused) {
  expect_refused([](auto* comm, float* data) { return sum(comm, data, data + 3, 4); }, "partly overlap");
  expect_refused([](auto* comm, float* data) { return sum(comm, data + 3, data, 4); }, "partly overlap");
  expect_refused(
      [](auto* comm, float* data) { return unisono_all_gather(comm, data, data, 4, UNISONO_FLOAT32, nullptr); },
      "in == out + rank * count_per_rank");
  expect_refused(
      [](auto* comm, float* data) {
        return unisono_reduce_scatter(comm, data, data, 4, UNISONO_FLOAT32, UNISONO_SUM, nullptr);
      },
      "out == in + rank * count_per_rank");
}

TEST(ThreadArguments, SizesThatOverflowAreRefused) {
  expect_refused([](auto* comm, float* data) { return sum(comm, data, data, SIZE_MAX / 4 + 2); }, "overflows");
  expect_refused(
      [](auto* comm, float* data) {
        return unisono_all_to_all(comm, data, data, SIZE_MAX / 4 + 1, UNISONO_INT8, nullptr);
      },
      "overflows");
}

TEST(ThreadArguments, MisalignedBuffersAreRefused) {
  expect_refused([](auto* comm, float* data) { return sum(comm, reinterpret_cast<char*>(data) + 1, data + 32, 4); },
                 "not aligned");
}

TEST(ThreadArguments, BadOptionsAreRefused) {
  const auto refused = [](unisono_options options, const std::string& cause) {
    expect_refused([&](auto* comm, float* data) { return sum(comm, data, data, 4, &options); }, cause);
  };
  refused({}, "Set it to the sizeof");
  refused({.size = sizeof(unisono_options), .timeout = -1}, "the timeout is -1");
  refused({.size = sizeof(unisono_options), .memory = unisono_memory(7)}, "7 is not a unisono_memory");
  refused({.size = sizeof(unisono_options), .memory = UNISONO_MEMORY_CUDA}, "has not started CUDA");
}

TEST(ThreadArguments, OptionsOfOlderAndNewerReleasesAreRead) {
  struct {
    unisono_options known{.size = sizeof(unisono_options) + sizeof(uint64_t)};
    uint64_t newer = 0;
  } longer;
  const unisono_options shorter{.size = offsetof(unisono_options, timeout), .timeout = -1};
  run_threads(2, [&](Communicator& world) {
    EXPECT_EQ(unisono_barrier(world.get(), &longer.known), UNISONO_OK);
    EXPECT_EQ(unisono_barrier(world.get(), &shorter), UNISONO_OK);
  });
  longer.newer = 1;
  expect_refused([&](auto* comm, float* /*data*/) { return unisono_barrier(comm, &longer.known); }, "newer Unisono",
                 UNISONO_UNSUPPORTED);
}

}  // namespace
}  // namespace unisono::testing
