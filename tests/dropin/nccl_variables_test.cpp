// NCCL's environment variables, and how programs find the drop-in.

#include <fmt/core.h>

#include "dropin/nccl_support.h"
#include "support/second_network.h"

namespace unisono::testing {
namespace {

using ::testing::Not;

constexpr size_t kSummed = 1 << 20;

// The buffer is on the host, so that the data takes Unisono's network also where there is a GPU.
void sum_much(const ncclUniqueId& id, int rank) {
  ncclComm_t comm = nullptr;
  require(ncclCommInitRank(&comm, 2, id, rank));
  Floats data(kSummed, 1);
  require(ncclAllReduce(data.data(), data.data(), data.size(), ncclFloat, ncclSum, comm, nullptr));
  EXPECT_EQ(data, Floats(kSummed, 2));
  require(ncclCommDestroy(comm));
}

TEST(NcclVariables, SocketInterfaceIsWhereRanksMeetAndTalk) {
  for (const char* selection : {"fast", "=fast0", "^eth", "^=eth0,lo", " ib, fast0 "}) {
    const ScopedVariable selected("NCCL_SOCKET_IFNAME", selection);
    Hosts::run(2, false, [&](const Hosts& hosts) {
      add_second_network(hosts, "fast0");
      std::array<int, 2> ends{};
      ASSERT_EQ(pipe(ends.data()), 0);
      expect_success(hosts.start({0, 1}, [&](int rank) {
        ncclUniqueId id{};
        if (rank == 0) require(ncclGetUniqueId(&id));
        ASSERT_EQ(rank == 0 ? write(ends[1], &id, sizeof id) : read(ends[0], &id, sizeof id), sizeof id);
        sum_much(id, rank);
        EXPECT_GT(bytes_sent("fast0"), kSummed) << selection;
        EXPECT_LT(bytes_sent("eth0"), 10'000) << selection;
      }));
    });
  }
}

TEST(NcclVariables, RanksThatEachMakeAnIdMeetAtTheCommId) {
  const ScopedVariable address("NCCL_COMM_ID", "10.77.0.1:29777");
  Hosts::run(2, false, [](const Hosts& hosts) {
    expect_success(in_processes(2, [&](int rank) {
      hosts.enter(rank);
      set_variable("RANK", "5");
      ncclUniqueId id{};
      require(ncclGetUniqueId(&id));
      ::testing::internal::CaptureStderr();
      sum_much(id, rank);
      EXPECT_EQ(::testing::internal::GetCapturedStderr().find("whoever reaches") != std::string::npos, rank == 0);

      set_variable("UNISONO_ENCRYPT", "on");
      ncclComm_t comm = nullptr;
      EXPECT_EQ(ncclCommInitRank(&comm, 2, id, rank), ncclInvalidUsage);
      EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("Set UNISONO_TOKEN"));
      set_variable("UNISONO_TOKEN", "a secret");
      sum_much(id, rank);
    }));
  });
}

TEST(NcclVariables, ThoseWithoutEffectGetOneLine) {
  const ScopedVariable algorithm("NCCL_ALGO", "Ring");
  const ScopedVariable size("NCCL_BUFFSIZE", "1048576");
  const ScopedVariable debug("NCCL_DEBUG", "Info");
  const ScopedVariable blocking("NCCL_COMM_BLOCKING", "0");
  const Outcome outcome =
      shell(R"sh(NCCL_SOCKET_IFNAME=lo LD_PRELOAD="${PATH%%:*}"/../lib/libunisono_nccl.so python3 -c '
from ctypes import *
class Id(Structure): _fields_ = [("bytes", c_char * 128)]
nccl, id, comm, size = CDLL(None), Id(), c_void_p(), c_int()
for _ in range(2):
    nccl.ncclGetUniqueId(byref(id))
    print("result", nccl.ncclCommInitRank(byref(comm), 1, id, 0), nccl.ncclCommCount(comm, byref(size)))')sh");
  EXPECT_THAT(outcome.output, HasSubstr("between GPUs: NCCL_ALGO, NCCL_BUFFSIZE"));
  EXPECT_THAT(outcome.output, Not(ContainsRegex("NCCL_ALGO.*NCCL_ALGO|NCCL_DEBUG")));
  EXPECT_THAT(outcome.output, HasSubstr("info:"));
  EXPECT_THAT(outcome.output, HasSubstr(fmt::format("result {} 0", int(ncclInProgress))));
}

// JAX loads the real library by its path, and then asks for it by name. IREE asks without the version.
TEST(NcclVariables, DocumentedCommandWinsOverALibraryThatIsLoadedByItsPath) {
  if (access(REAL_NCCL, R_OK) != 0) GTEST_SKIP() << "the real NCCL is not where it was during the build";
  const Outcome outcome =
      shell(R"sh(LD_LIBRARY_PATH="${PATH%%:*}"/../lib/unisono-nccl LD_PRELOAD=libnccl.so python3 -c '
from ctypes import *
real, *named = (CDLL(name) for name in (")sh" REAL_NCCL R"sh(", "libnccl.so.2", "libnccl.so", None))
print([hasattr(library, "unisono_nccl_drop_in") for library in (real, *named)])
print(named[0].ncclLLA2ACalcSlots(100, 4) == real.ncclLLA2ACalcSlots(100, 4) > 0)')sh");
  EXPECT_EQ(outcome.output, "[False, True, True, True]\nTrue\n");
}

}  // namespace
}  // namespace unisono::testing
