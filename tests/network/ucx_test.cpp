#include <dlfcn.h>
#include <fmt/core.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mount.h>

#include <csignal>
#include <thread>

#include "network/faults.h"
#include "os/adapters.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

class Ucx : public ::testing::Test {
  void SetUp() override {
    if (HAS_UCX == 0) GTEST_SKIP() << "this build has no UCX";
  }
};

// Its cache of registered memory lives by these events. Without one, an adapter would go on with the old pages.
TEST_F(Ucx, HearsOfMemoryThatIsFreed) {
  expect_success(in_processes(1, [](int /*process*/) {
    constexpr int kUnmappedEvent = 1 << 17;
    using Range = std::pair<void*, size_t>;
    using Handler = void (*)(int kind, Range* event, void* context);
    const auto set_handler = reinterpret_cast<int8_t (*)(int, int, Handler, void*)>(
        dlsym(dlopen("libucs.so.0", RTLD_NOW), "ucm_set_event_handler"));
    ASSERT_NE(set_handler, nullptr);
    static Range freed{nullptr, 64 * kKiB};
    static int events = 0;
    check(unisono_alloc(freed.second, &freed.first));
    const Handler count = [](int /*kind*/, Range* event, void* /*context*/) { events += int{*event == freed}; };
    ASSERT_EQ(set_handler(kUnmappedEvent, 0, count, nullptr), 0);
    check(unisono_free(freed.first));
    EXPECT_GT(events, 0);
  }));
}

// In a /sys/class of this process's own: an adapter with the interface eth0, and one port in `state`.
bool make_up_adapter(const std::string& state) {
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("none", "/sys/class", "tmpfs", 0, nullptr) != 0)
    return false;
  return shell(fmt::format(
                   "cd /sys/class; mkdir -p infiniband/made_up; cd infiniband/made_up\n"
                   "mkdir -p ports/1 device/net/eth0; echo '{}' > ports/1/state; echo '2.5 Gb/sec' > ports/1/rate",
                   state))
             .status == 0;
}

bool has_loaded_ucx() { return shell(fmt::format("grep -q libucp /proc/{}/maps", getpid())).status == 0; }

std::vector<sighandler_t> handlers() {
  std::vector<sighandler_t> all;
  for (const int signal : {SIGHUP, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    all.push_back(action.sa_handler);
  }
  return all;
}

TEST_F(Ucx, IsNotChosenWithoutAWorkingPortAndLeavesTheSignalsAlone) {
  for (const bool seems_active : {false, true}) {
    Hosts::run(2, false, [&](const Hosts& hosts) {
      ASSERT_TRUE(make_up_adapter(seems_active ? "4: ACTIVE" : "1: DOWN"));
      EXPECT_EQ(impl::active_rdma_ports({"ETH0"}).size(), size_t{seems_active});
      EXPECT_THAT(impl::active_rdma_ports({"eth1"}), ::testing::IsEmpty());
      expect_success(hosts.start({0, 1}, [&](int /*rank*/) {
        std::ignore = signal(SIGHUP, [](int) {});
        const std::vector<sighandler_t> before = handlers();
        ::testing::internal::CaptureStderr();
        Communicator world({.timeout = kPatience});
        EXPECT_EQ(::testing::internal::GetCapturedStderr().find("TCP is used") != std::string::npos, seems_active);
        expect_right_sum(world, 1000);
        EXPECT_EQ(has_loaded_ucx(), seems_active);
        EXPECT_EQ(handlers(), before);
      }));
    });
  }
}

TEST_F(Ucx, AbortLetsGoOfLongBuffersAndSparesOtherCommunicators) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "ucx");
  run_processes(2, [](Communicator& world) {
    for (uint32_t round = 0; round < 10; ++round) {
      Communicator doomed = world.duplicate();
      const std::jthread aborter([&] {
        std::this_thread::sleep_for(round * 3ms);
        if (world.rank() == int(round % 2)) doomed.abort("enough");
      });
      EXPECT_EQ(error_of([&] {
                  for (int call = 0; call < 100000; ++call) expect_right_sum(doomed, 1 << 19);
                }).status(),
                UNISONO_ABORTED);
      expect_right_sum(world, 1 << 19, round);
    }
  });
}

// Rank 0 stays, and each of its partners dies. With `keeps_context` it holds another communicator throughout.
void expect_dead_peers_cost_nothing(bool keeps_context) {
  constexpr int kRounds = 12;
  std::vector<Id> ids(kRounds + 1);
  std::ranges::generate(ids, [] { return create_id(); });
  const std::vector<int> statuses = in_processes(kRounds + 2, [&](int process) {
    const auto join = [&](int round) { return Communicator(ids[round], int(process != 0), 2, {.timeout = kPatience}); };
    if (process == kRounds + 1) return keeps_context ? join(kRounds).barrier() : void();
    if (process != 0) {
      Communicator pair = join(process - 1);
      expect_right_sum(pair, 1 << 18);
      pair.barrier();
      raise(SIGKILL);
    }
    std::optional<Communicator> lasting;
    if (keeps_context) lasting.emplace(join(kRounds));
    const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
    std::pair<size_t, size_t> early;
    for (int round = 0; round < kRounds; ++round) {
      if (round == 2) early = {open_descriptors(), heap()};
      Communicator pair = join(round);
      EXPECT_EQ(error_of([&] {
                  expect_right_sum(pair, 1 << 18);
                  pair.barrier();
                  expect_right_sum(pair, 1 << 18);
                }).status(),
                UNISONO_RANK_LOST);
    }
    const auto is_flat = [&] {
      return open_descriptors() <= early.first + 3 && heap() < early.second + (size_t{3} << 20);
    };
    for (int tries = 0; tries < 500 && !is_flat(); ++tries) std::this_thread::sleep_for(20ms);
    EXPECT_TRUE(is_flat()) << open_descriptors() << " after " << early.first << " descriptors, " << heap() << " after "
                           << early.second << " bytes";
    if (lasting) lasting->barrier();
  });
  EXPECT_EQ(statuses.front(), 0);
}

TEST(DeadPeers, CostNothingAfterwards) {
  for (const char* transport : {"tcp", HAS_UCX != 0 ? "ucx" : "tcp"}) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    for (const bool keeps_context : {true, false}) {
      SCOPED_TRACE(fmt::format("{}, {}", transport, keeps_context));
      expect_dead_peers_cost_nothing(keeps_context);
    }
  }
}

}  // namespace
}  // namespace unisono::testing
