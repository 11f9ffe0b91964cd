// What NCCL has gained since 2.28, through the header of the release that scripts/install-nccl fetches.

#include <future>
#include <thread>

#include "dropin/nccl_support.h"

namespace unisono::testing {
namespace {

float sum_of_ones(ncclComm_t comm) {
  const Memory data({1});
  require(ncclAllReduce(data.get(), data.get(), 1, ncclFloat, ncclSum, comm, nullptr));
  return data.read().front();
}

uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t which) {
  uint64_t value = UINT64_MAX;
  require(ncclCommMemStats(comm, which, &value));
  return value;
}

TEST(NewestNccl, AllThatItExportsAndPyTorchImportsIsExported) {
  const Outcome outcome = shell(R"sh(cd "${PATH%%:*}"/..
    ours=$(nm -D --defined-only lib/unisono-nccl/libnccl.so | awk '{ print $3 }')
    grep -hvxF "$ours" nccl/exported.txt nccl/imported.txt; grep -hx ncclAllReduce nccl/*.txt)sh");
  EXPECT_EQ(outcome.output, "ncclAllReduce\nncclAllReduce\n");
  int version = 0;
  require(ncclGetVersion(&version));
  EXPECT_EQ(version, NCCL_VERSION_CODE);
}

void put_around_a_ring(ncclComm_t comm, int rank) {
  const int ahead = (rank + 1) % 3;
  ncclWaitSignalDesc_t from_behind{.opCnt = 3, .peer = (rank + 2) % 3};
  EXPECT_EQ(ncclSignal(ahead, 0, 0, 0, comm, nullptr), ncclInvalidUsage);
  const Memory data({float(rank), 7});
  const std::array<Memory, 2> inboxes{Memory({-1, -1, -1}), Memory({-1})};
  std::array<ncclWindow_t, 2> windows{};
  require(ncclGroupStart());
  require(ncclCommWindowRegister(comm, inboxes[0].get(), 3 * sizeof(float), windows.data(), NCCL_WIN_COLL_SYMMETRIC));
  require(ncclCommWindowRegister(comm, inboxes[1].get(), sizeof(float), &windows[1], NCCL_WIN_COLL_SYMMETRIC));
  require(ncclGroupEnd());
  EXPECT_EQ(ncclPutSignal(data.get(), 2, ncclFloat, ahead, windows[1], 0, 0, 0, 0, comm, nullptr), ncclInvalidArgument);
  EXPECT_EQ(ncclSignal(ahead, 1, 0, 0, comm, nullptr), ncclInvalidUsage);
  require(ncclGroupStart());
  require(ncclWaitSignal(1, &from_behind, comm, nullptr));
  require(ncclPutSignal(data.get(), 2, ncclFloat, ahead, windows[0], sizeof(float), 0, 0, 0, comm, nullptr));
  require(ncclPutSignal(data.get(), 1, ncclFloat, ahead, windows[1], 0, 0, 0, 0, comm, nullptr));
  require(ncclSignal(ahead, 0, 0, 0, comm, nullptr));
  require(ncclGroupEnd());
  for (ncclWindow_t window : windows) require(ncclCommWindowDeregister(comm, window));
  EXPECT_THAT(inboxes[0].read(), ElementsAre(-1, from_behind.peer, 7));
  EXPECT_THAT(inboxes[1].read(), ElementsAre(from_behind.peer));
  EXPECT_EQ(ncclCommWindowDeregister(comm, windows[0]), ncclInvalidArgument);
  EXPECT_EQ(sum_of_ones(comm), 3);
}

TEST(NewestNccl, PutsArriveBeforeTheirSignals) {
  on_ranks(3, put_around_a_ring);
  const ScopedVariable apart("UNISONO_TRANSPORTS", "tcp");
  on_ranks(3, put_around_a_ring);
}

TEST(NewestNccl, ConfigFormsAreRight) {
  on_ranks(2, [](ncclComm_t comm, int rank) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.maxCTAs = 2;
    config.algSelection = "ring";
    config.userProfilerTag = 7;
    const Memory memory_in({float(rank + 1), float(10 * rank + 10)});
    const Memory memory_out({0, 0});
    float* const in = memory_in.get();
    float* const out = memory_out.get();
    const auto expect = [&](ncclResult_t result, const Floats& first, const Floats& second) {
      require(result);
      EXPECT_EQ(memory_out.read(), rank == 0 ? first : second);
    };
    expect(ncclAllReduceConfig(in, out, 2, ncclFloat, ncclSum, comm, nullptr, nullptr), {3, 30}, {3, 30});
    expect(ncclReduceConfig(in, out, 2, ncclFloat, ncclProd, 0, comm, nullptr, &config), {2, 200}, {3, 30});
    expect(ncclBroadcastConfig(in, out, 2, ncclFloat, 1, comm, nullptr, &config), {2, 20}, {2, 20});
    expect(ncclReduceScatterConfig(in, out, 1, ncclFloat, ncclMin, comm, nullptr, &config), {1, 20}, {10, 20});
    expect(ncclAllGatherConfig(in, out, 1, ncclFloat, comm, nullptr, &config), {1, 2}, {1, 2});
    expect(ncclGatherConfig(in + 1, out, 1, ncclFloat, 1, comm, nullptr, &config), {1, 2}, {10, 20});
    expect(ncclScatterConfig(in, out, 1, ncclFloat, 1, comm, nullptr, &config), {2, 2}, {20, 20});
    require(ncclGroupStart());
    require(ncclAlltoAllConfig(in, out, 1, ncclFloat, comm, nullptr, &config));
    expect(ncclGroupEnd(), {1, 2}, {10, 20});

    config.magic = 0;
    EXPECT_EQ(ncclAllReduceConfig(in, out, 2, ncclFloat, ncclSum, comm, nullptr, &config), ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(comm), HasSubstr("NCCL_COLLCONFIG_INITIALIZER"));
  });
}

TEST(NewestNccl, GrowGivesNewRanksTheirNumbersAndKeepsTheParent) {
  const ScopedVariable loopback("NCCL_SOCKET_IFNAME", "lo");
  const ncclUniqueId first = make_id();
  std::promise<ncclUniqueId> made;
  const std::shared_future<ncclUniqueId> second = made.get_future();
  expect_success(in_processes(1, [&](int /*index*/) {
    in_threads(4, [&](int rank) {
      cudaSetDevice(0);
      ncclComm_t parent = nullptr;
      ncclComm_t grown = nullptr;
      ncclUniqueId id{};
      if (rank < 2) require(ncclCommInitRank(&parent, 2, first, rank));
      if (rank == 1) require(ncclCommGetUniqueId(parent, &id));
      if (rank == 1) made.set_value(id);
      if (rank < 2) {
        EXPECT_EQ(ncclCommGrow(parent, 2, nullptr, -1, &grown, nullptr), ncclInvalidArgument);
        EXPECT_EQ(ncclCommGrow(parent, 4, nullptr, -1, &grown, nullptr), ncclInvalidArgument);
        require(ncclCommGrow(parent, 4, rank == 1 ? &id : nullptr, -1, &grown, nullptr));
        EXPECT_EQ(sum_of_ones(parent), 2);
      } else {
        ASSERT_EQ(second.wait_for(kPatience), std::future_status::ready);
        require(ncclCommGrow(nullptr, 4, &second.get(), rank, &grown, nullptr));
      }
      int number = -1;
      require(ncclCommUserRank(grown, &number));
      EXPECT_EQ(number, rank);
      EXPECT_EQ(sum_of_ones(grown), 4);
      for (ncclComm_t comm : {parent, grown}) require(ncclCommDestroy(comm));
    });
  }));
}

TEST(NewestNccl, SuspendedCommunicatorHoldsNoGpuMemoryAndRefusesCalls) {
  on_ranks(2, [](ncclComm_t comm, int /*rank*/) {
    const std::jthread watchdog([&](const std::stop_token& stop) {
      for (int look = 0; look < 100'000 && !stop.stop_requested(); ++look) {
        ncclResult_t state = ncclInternalError;
        require(ncclCommGetAsyncError(comm, &state));
        ASSERT_EQ(state, ncclSuccess);
        std::this_thread::sleep_for(100us);
      }
    });
    for (int round = 0; round < 10; ++round) {
      EXPECT_EQ(sum_of_ones(comm), 2);
      EXPECT_EQ(ncclCommResume(comm), ncclInvalidUsage);
      EXPECT_EQ(statistic(comm, ncclStatGpuMemSuspended), 0);
      require(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
      EXPECT_EQ(statistic(comm, ncclStatGpuMemSuspended), 1);
      EXPECT_EQ(statistic(comm, ncclStatGpuMemTotal), 0);
      EXPECT_EQ(size_of(comm), 2);
      EXPECT_EQ(ncclCommSuspend(comm, NCCL_SUSPEND_MEM), ncclInvalidUsage);
      EXPECT_THAT([&] { sum_of_ones(comm); }, ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("is suspended")));
      require(ncclCommResume(comm));
    }
  });
}

TEST(NewestNccl, OneThreadSuspendsSeveralRanksInAGroup) {
  expect_success(in_processes(1, [](int /*index*/) {
    std::array<ncclComm_t, 2> comms{};
    require(ncclCommInitAll(comms.data(), 2, std::array{0, 0}.data()));
    require(ncclGroupStart());
    for (ncclComm_t comm : comms) require(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    require(ncclGroupEnd());
    for (ncclComm_t comm : comms) require(ncclCommResume(comm));
    in_threads(2, [&](int rank) { EXPECT_EQ(sum_of_ones(comms.at(rank)), 2); });
    for (ncclComm_t comm : comms) require(ncclCommDestroy(comm));
  }));
}

// The struct is in the headers of the device API, which only nvcc compiles.
extern "C" ncclResult_t ncclCommQueryProperties(ncclComm_t, void*);  // NOLINT(readability-*)

TEST(NewestNccl, WhatIsLackingIsReportedAndRefused) {
  on_ranks(2, [](ncclComm_t comm, int rank) {
    constexpr int kUntouched = 77;
    std::array<int, 13> properties{48, 0, int(NCCL_API_MAGIC), NCCL_VERSION_CODE};
    std::fill(properties.begin() + 4, properties.end(), kUntouched);
    require(ncclCommQueryProperties(comm, properties.data()));
    EXPECT_THAT(std::span(properties).subspan(4),
                ::testing::ElementsAreArray({rank, 2, 0, -1, 0, 0, 0, 0, kUntouched}));

    const Memory data({1});
    ncclWindow_t window = nullptr;
    void* address = nullptr;
    require(ncclCommWindowRegister(comm, data.get(), sizeof(float), &window, NCCL_WIN_DEFAULT));
    require(ncclWinGetUserPtr(comm, window, &address));
    EXPECT_EQ(address, data.get());
    EXPECT_EQ(ncclGroupSimulateEnd(nullptr), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(comm), HasSubstr("ncclGroupSimulateEnd has no counterpart"));

    ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
    require(ncclSetEncryption(&encryption));
    encryption.mode = NCCL_ENCRYPTION_MODE_PSK;
    EXPECT_EQ(ncclSetEncryption(&encryption), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(comm), HasSubstr("UNISONO_ENCRYPT=on"));
    EXPECT_EQ(sum_of_ones(comm), 2);
  });
}

}  // namespace
}  // namespace unisono::testing
