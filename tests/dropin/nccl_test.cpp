// The drop-in, through NCCL's own header. Without a GPU the buffers are on the host.

#include <dlfcn.h>
#include <sys/socket.h>

#include <thread>

#include "dropin/nccl_support.h"
#include "support/steps.h"

namespace unisono::testing {
namespace {

// On a GPU a call returns before its peers have made theirs, and its failure comes later.
ncclResult_t failure_of(ncclResult_t returned, ncclComm_t comm) {
  for (int look = 0; look < 30'000 && returned == ncclSuccess; ++look) {
    std::this_thread::sleep_for(1ms);
    require(ncclCommGetAsyncError(comm, &returned));
  }
  return returned;
}

void expect_collectives_right(ncclComm_t comm, int rank) {
  const Memory in({float(rank + 1), float(10 * rank + 10)});
  const Memory out({0, 0});
  const auto after = [&](ncclResult_t result) {
    require(result);
    return out.read();
  };
  const auto pick = [&](const Floats& first, const Floats& second) { return rank == 0 ? first : second; };
  EXPECT_THAT(after(ncclAllReduce(in.get(), out.get(), 2, ncclFloat, ncclAvg, comm, nullptr)), ElementsAre(1.5, 15));
  EXPECT_EQ(after(ncclReduce(in.get(), out.get(), 2, ncclFloat, ncclProd, 1, comm, nullptr)),
            pick({1.5, 15}, {2, 200}));
  EXPECT_THAT(after(ncclBcast(out.get(), 2, ncclFloat, 1, comm, nullptr)), ElementsAre(2, 200));
  EXPECT_THAT(after(ncclBroadcast(in.get(), out.get(), 2, ncclFloat, 0, comm, nullptr)), ElementsAre(1, 10));
  EXPECT_EQ(after(ncclReduceScatter(in.get(), out.get(), 1, ncclFloat, ncclMax, comm, nullptr)),
            pick({2, 10}, {20, 10}));
  EXPECT_THAT(after(ncclAllGather(in.get(), out.get(), 1, ncclFloat, comm, nullptr)), ElementsAre(1, 2));
  EXPECT_EQ(after(ncclAlltoAll(in.get(), out.get(), 1, ncclFloat, comm, nullptr)), pick({1, 2}, {10, 20}));
  EXPECT_EQ(after(ncclGather(in.get() + 1, out.get(), 1, ncclFloat, 0, comm, nullptr)), Floats({10, 20}));
  EXPECT_EQ(after(ncclScatter(in.get(), out.get(), 1, ncclFloat, 1, comm, nullptr)), pick({2, 20}, {20, 20}));

  require(ncclGroupStart());
  require(ncclSend(in.get(), 2, ncclFloat, 1 - rank, comm, nullptr));
  require(ncclRecv(out.get(), 2, ncclFloat, 1 - rank, comm, nullptr));
  EXPECT_EQ(after(ncclGroupEnd()), pick({2, 20}, {1, 10}));

  float factor = 3;
  const Memory on_device({5});
  ncclRedOp_t scaled{};
  require(ncclRedOpCreatePreMulSum(&scaled, rank == 0 ? &factor : on_device.get(), ncclFloat,
                                   rank == 0 ? ncclScalarHostImmediate : ncclScalarDevice, comm));
  EXPECT_THAT(after(ncclAllReduce(in.get(), out.get(), 2, ncclFloat, scaled, comm, nullptr)), ElementsAre(13, 130));
  require(ncclRedOpDestroy(scaled, comm));
  EXPECT_EQ(ncclAllReduce(in.get(), out.get(), 2, ncclFloat, scaled, comm, nullptr), ncclInvalidArgument);
}

TEST(Nccl, CollectivesMessagesAndOperatorsAreRight) { on_ranks(2, expect_collectives_right); }

TEST(Nccl, TypesHaveTheirOwnArithmetic) {
  on_ranks(2, [](ncclComm_t comm, int /*rank*/) {
    // The bits of a number, and of its square.
    for (const auto& [type, given, squared] : std::initializer_list<std::tuple<ncclDataType_t, uint64_t, uint64_t>>{
             {ncclInt8, 0xfd, 9},
             {ncclUint8, 20, 144},
             {ncclInt32, 0xfffffffd, 9},
             {ncclUint32, 1 << 10, 1 << 20},
             {ncclInt64, -3, 9},
             {ncclUint64, 1 << 20, 1ULL << 40},
             {ncclFloat16, 0x4200, 0x4880},
             {ncclFloat32, 0x40400000, 0x41100000},
             {ncclFloat64, 0x4008ULL << 48, 0x4022ULL << 48},
             {ncclBfloat16, 0x4040, 0x4110},
             {ncclFloat8e4m3, 0x44, 0x51},
             {ncclFloat8e5m2, 0x40, 0x44}}) {
      const auto halves = std::bit_cast<std::array<float, 2>>(given);
      const Memory data({halves[0], halves[1]});
      require(ncclAllReduce(data.get(), data.get(), 1, type, ncclProd, comm, nullptr));
      const Floats result = data.read();
      EXPECT_EQ(std::bit_cast<uint64_t>(std::array{result[0], result[1]}), squared) << type;
    }
  });
}

TEST(Nccl, OneThreadMakesAndDrivesSeveralRanks) {
  expect_success(in_processes(1, [](int /*index*/) {
    cudaSetDevice(0);
    std::array<ncclComm_t, 4> comms{};
    ncclUniqueId id = make_id();
    require(ncclCommInitAll(comms.data(), 2, std::array{0, 0}.data()));
    require(ncclGroupStart());
    require(ncclCommInitRank(&comms[2], 2, id, 0));
    require(ncclCommInitRankScalable(&comms[3], 2, 1, 1, &id, nullptr));
    require(ncclGroupEnd());
    const Memory data({1, 2, 3, 4});
    require(ncclGroupStart());
    for (int i = 0; i < 4; ++i)
      require(ncclAllReduce(data.get() + i, data.get() + i, 1, ncclFloat, ncclSum, comms.at(i), nullptr));
    require(ncclGroupEnd());
    EXPECT_THAT(data.read(), ElementsAre(3, 3, 7, 7));
    for (ncclComm_t comm : comms) require(ncclCommDestroy(comm));
  }));
}

TEST(Nccl, NonblockingSetUpReadsOnlyAsMuchOfAConfigAsItHas) {
  const ncclUniqueId id = make_id();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.size = offsetof(ncclConfig_t, cgaClusterSize);
  config.blocking = 0;
  config.commName = std::bit_cast<const char*>(uintptr_t{1});
  std::array<ncclComm_t, 2> comms{};
  ncclResult_t state = ncclSuccess;
  EXPECT_EQ(ncclCommInitRankConfig(comms.data(), 2, id, 0, &config), ncclInProgress);
  require(ncclCommGetAsyncError(comms[0], &state));
  EXPECT_EQ(state, ncclInProgress);
  require(ncclCommInitRank(&comms[1], 2, id, 1));
  EXPECT_EQ(size_of(comms[0]), 2);
  require(ncclCommGetAsyncError(comms[0], &state));
  EXPECT_EQ(state, ncclSuccess);
  for (ncclComm_t comm : comms) require(ncclCommDestroy(comm));
  config.magic = 0;
  EXPECT_EQ(ncclCommInitRankConfig(comms.data(), 2, id, 0, &config), ncclInvalidArgument);
}

TEST(Nccl, SplitAndShrinkMakeWorkingCommunicators) {
  on_ranks(3, [](ncclComm_t comm, int rank) {
    ncclComm_t part = nullptr;
    require(ncclCommSplit(comm, rank == 1 ? NCCL_SPLIT_NOCOLOR : 5, -rank, &part, nullptr));
    ASSERT_EQ(part == nullptr, rank == 1);
    int excluded = 1;
    if (rank == excluded) return;
    expect_collectives_right(part, 1 - rank / 2);
    require(ncclCommFinalize(part));
    require(ncclCommDestroy(part));
    for (const int flags : {NCCL_SHRINK_DEFAULT, NCCL_SHRINK_ABORT}) {
      require(ncclCommShrink(comm, &excluded, 1, &part, nullptr, flags));
      expect_collectives_right(part, rank / 2);
      require(ncclCommDestroy(part));
    }
  });
}

TEST(Nccl, ParentIsDestroyedWhileItsPartLives) {
  const ncclUniqueId id = make_id();
  expect_success(in_processes(2, [&](int rank) {
    cudaSetDevice(0);
    ncclComm_t parent = nullptr;
    ncclComm_t part = nullptr;
    require(ncclCommInitRank(&parent, 2, id, rank));
    require(ncclCommSplit(parent, 0, rank, &part, nullptr));
    if (rank == 0) {
      const Memory value({0});
      EXPECT_EQ(failure_of(ncclAllReduce(value.get(), value.get(), 1, ncclFloat, ncclSum, parent, nullptr), parent),
                ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(parent), HasSubstr("destroyed its communicator"));
    }
    require(ncclCommDestroy(parent));
    expect_collectives_right(part, rank);
    require(ncclCommDestroy(part));
  }));
}

TEST(Nccl, MismatchIsAnErrorThatLasts) {
  on_ranks(2, [](ncclComm_t comm, int rank) {
    const Memory data({1, 2});
    EXPECT_EQ(failure_of(ncclAllReduce(data.get(), data.get(), 1 + rank, ncclFloat, ncclSum, comm, nullptr), comm),
              ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(comm), HasSubstr("all_reduce(count=2, float32, sum)"));
    ncclResult_t state = ncclSuccess;
    require(ncclCommGetAsyncError(comm, &state));
    EXPECT_EQ(state, ncclInvalidUsage);
  });
}

TEST(Nccl, LongMessageIsLoggedInOneWrite) {
  on_ranks(2, [](ncclComm_t comm, int rank) {
    std::array<int, 2> packets{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, packets.data()), 0);
    dup2(packets[1], STDERR_FILENO);
    const Memory data({1, 2});
    failure_of(ncclAllReduce(data.get(), data.get(), 1 + rank, ncclFloat, ncclSum, comm, nullptr), comm);
    std::array<char, 4096> first{};
    ASSERT_GT(read(packets[0], first.data(), first.size() - 1), 128);
    EXPECT_THAT(first.data(),
                ::testing::EndsWith(std::string(ncclGetLastError(comm)).substr(std::strlen("unisono: ")) + '\n'));
  });
}

TEST(Nccl, AbortFromAnotherThreadEndsACall) {
  std::array<ncclComm_t, 2> comms{};
  const ncclUniqueId id = make_id();
  in_threads(2, [&](int rank) { require(ncclCommInitRank(&comms.at(rank), 2, id, rank)); });
  const std::jthread aborter([&] {
    std::this_thread::sleep_for(50ms);
    require(ncclCommAbort(comms[1]));
  });
  float value = 0;
  EXPECT_EQ(ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comms[0], nullptr), ncclRemoteError);
  require(ncclCommAbort(comms[0]));
}

TEST(Nccl, RefusedCallFailsItsGroup) {
  on_ranks(1, [](ncclComm_t comm, int /*rank*/) {
    const Memory data({1, 2});
    require(ncclGroupStart());
    require(ncclAllGather(data.get(), data.get() + 1, 1, ncclFloat, comm, nullptr));
    EXPECT_EQ(ncclSend(data.get(), 1, ncclFloat, 7, comm, nullptr), ncclInvalidArgument);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_THAT(data.read(), ElementsAre(1, 2));
    require(ncclGroupStart());
    EXPECT_EQ(ncclGroupSimulateEnd(nullptr), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(comm), HasSubstr("has no counterpart"));
  });
}

TEST(Nccl, EndsOfAMessageMayNameDifferentTypes) {
  on_ranks(2, [](ncclComm_t comm, int rank) {
    const Memory data(rank == 0 ? Floats{1, 2} : Floats{0, 0});
    require(rank == 0 ? ncclSend(data.get(), 2, ncclFloat, 1, comm, nullptr)
                      : ncclRecv(data.get(), 8, ncclUint8, 0, comm, nullptr));
    EXPECT_THAT(data.read(), ElementsAre(1, 2));
  });
}

// What rank 0 sees after rank 1 has exited with `status`.
ncclResult_t state_after_an_exit(int status, bool has_window = false) {
  const ncclUniqueId id = make_id();
  constexpr int kFirstState = 20;
  const Steps steps;
  const std::vector<int> statuses = in_processes(2, [&](int rank) {
    cudaSetDevice(0);
    if (rank == 1) std::ignore = std::atexit([] { _exit(0); });  // The test program's own handlers must not run.
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, 2, id, rank));
    const Memory data({1});
    require(ncclAllReduce(data.get(), data.get(), 1, ncclFloat, ncclSum, comm, nullptr));
    EXPECT_THAT(data.read(), ElementsAre(2));
    ncclWindow_t window = nullptr;
    if (has_window) require(ncclCommWindowRegister(comm, data.get(), sizeof(float), &window, NCCL_WIN_DEFAULT));
    if (status != 0) steps.meet(2);
    if (rank == 1) std::exit(status);  // NOLINT(concurrency-mt-unsafe)
    ncclResult_t state = ncclSuccess;
    for (int look = 0; look < (status == 0 ? 50 : 3000) && state == ncclSuccess; ++look) {
      std::this_thread::sleep_for(10ms);
      require(ncclCommGetAsyncError(comm, &state));
    }
    _exit(kFirstState + state);
  });
  return ncclResult_t(statuses[0] - kFirstState);
}

TEST(Nccl, PeerThatExitsWithoutDestroyingIsAnErrorOnlyIfItFailed) {
  EXPECT_EQ(state_after_an_exit(0), ncclSuccess);
  EXPECT_EQ(state_after_an_exit(0, true), ncclSuccess);
  const ScopedVariable tcp("UNISONO_TRANSPORTS", "tcp,cuda");
  EXPECT_EQ(state_after_an_exit(0), ncclSuccess);
  EXPECT_EQ(state_after_an_exit(0, true), ncclSuccess);
  EXPECT_EQ(state_after_an_exit(1, true), ncclRemoteError);
  EXPECT_EQ(state_after_an_exit(1), ncclRemoteError);
}

TEST(Nccl, EverySymbolOfTheRealLibraryIsExported) {
  // The program may have been built on another machine, so the loader is asked first where NCCL is.
  const Outcome outcome = shell(R"sh(
    real=$(LD_PRELOAD=libnccl.so.2 LD_TRACE_LOADED_OBJECTS=1 /bin/true 2>&1 | awk '$1 == "libnccl.so.2" { print $3 }')
    [ -e "$real" ] || real=)sh" REAL_NCCL R"(
    names() { nm -D --defined-only "$1" | awk '/ p?nccl/ { print $3 }'; }
    ours=$(names "${PATH%%:*}"/../lib/unisono-nccl/libnccl.so)
    names "$real" | grep -vxF "$ours"; names "$real" | grep -cx ncclAllReduce)");
  EXPECT_EQ(outcome.output, "1\n");
}

using Gpu = GpuTest;

// The real library is loaded first, and so calls the drop-in where it means to call itself.
TEST_F(Gpu, RealNcclRunsUnderneathTheDropIn) {
  const ScopedVariable loopback("NCCL_SOCKET_IFNAME", "lo");
  const ScopedVariable log_the_path("UNISONO_LOG", "info");
  for (const bool is_loaded_first : {false, true}) {
    ncclUniqueId id;
    require(ncclGetUniqueId(&id));
    expect_success(in_processes(2, [&](int rank) {
      if (is_loaded_first) dlopen("libnccl.so.2", RTLD_NOW | RTLD_GLOBAL);
      set_variable("NCCL_HOSTID", std::to_string(rank));
      cudaSetDevice(0);
      ncclComm_t comm = nullptr;
      ::testing::internal::CaptureStderr();
      require(ncclCommInitRank(&comm, 2, id, rank));
      expect_collectives_right(comm, rank);
      const std::string log = ::testing::internal::GetCapturedStderr();
      EXPECT_EQ(log.find("2 GPUs joined by NCCL") != std::string::npos, rank == 0) << log;
      require(ncclCommDestroy(comm));
    }));
  }
}

}  // namespace
}  // namespace unisono::testing
