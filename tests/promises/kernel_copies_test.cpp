// Copies between processes by the kernel, and what happens when it refuses or a rank is held up in one.

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "promises/common.h"
#include "support/conformance.h"

namespace {

// Runs before each such call of the library. If it returns false, the call is refused.
std::function<bool()> before_kernel_copy;

ssize_t copy_by_kernel(long number, pid_t pid, const iovec* local, const iovec* remote) {
  if (before_kernel_copy && local->iov_len > sizeof(uint64_t) && !before_kernel_copy()) return errno = EFAULT, -1;
  return syscall(number, pid, local, 1, remote, 1, 0);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the system's names are reserved.
extern "C" ssize_t process_vm_readv(pid_t pid, const iovec* local, unsigned long /*one*/, const iovec* remote,
                                    unsigned long /*one too*/, unsigned long /*flags*/) noexcept {
  return copy_by_kernel(SYS_process_vm_readv, pid, local, remote);
}
extern "C" ssize_t process_vm_writev(pid_t pid, const iovec* local, unsigned long /*one*/, const iovec* remote,
                                     unsigned long /*one too*/, unsigned long /*flags*/) noexcept {
  return copy_by_kernel(SYS_process_vm_writev, pid, local, remote);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace unisono::testing {
namespace {

constexpr std::array kKernelKinds{Kind::gather,   Kind::scatter,    Kind::gatherv,
                                  Kind::scatterv, Kind::all_to_all, Kind::all_to_allv};

class KernelCopies : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::vector<int> statuses = in_processes(1, [](int /*index*/) {
      // Under Yama's rule, a process may look into its descendants only.
      std::array<char, 4> probe{};
      const iovec range{probe.data(), probe.size()};
      if (process_vm_readv(getppid(), &range, 1, &range, 1, 0) < 0) _exit(1);
    });
    if (statuses.front() != 0) GTEST_SKIP() << "this system lets no process read another";
  }

 private:
  ScopedVariable force_{"UNISONO_KERNEL_COPY", "force"};
};

void ring_of_messages(Communicator& world, size_t bytes) {
  const int before = (world.rank() + world.size() - 1) % world.size();
  const std::vector<uint8_t> sent = pattern(bytes, world.rank());
  std::vector<uint8_t> received(bytes);
  group([&] {
    world.receive(received, before);
    world.send(sent, (world.rank() + 1) % world.size());
  });
  EXPECT_TRUE(received == pattern(bytes, before));
}

void long_calls(Communicator& world) {
  for (const size_t bytes : {16 * kKiB + 1, 32 * kKiB, 600 * kKiB, 9 * kMiB + 3}) {
    for (const Kind kind : kKernelKinds) {
      for (const uint64_t seed : {1, 2, 3}) expect_conforms(world, {kind, bytes, UNISONO_UINT8, UNISONO_SUM, 1, seed});
    }
    ring_of_messages(world, bytes);
  }
}

TEST_F(KernelCopies, EachKindOfCallUsesThemUnlessTheyAreOff) {
  for (const char* usage : {"force", "Off "}) {
    const ScopedVariable variable("UNISONO_KERNEL_COPY", usage);
    run_processes(3, [&](Communicator& world) {
      int copies = 0;
      before_kernel_copy = [&] { return ++copies != 0; };
      std::vector<uint8_t> all(3 * kMiB);
      std::vector<uint8_t> other(3 * kMiB);
      const std::span own = std::span(other).first(kMiB);
      const std::array<std::function<void()>, 4> calls{
          [&] { world.gather(own, all, 0); }, [&] { world.scatter(all, own, 0); },
          [&] { world.all_to_all(all, other); }, [&] { ring_of_messages(world, 512 * kKiB); }};
      for (const std::function<void()>& call : calls) {
        call();
        EXPECT_EQ(world.all_reduce(std::exchange(copies, 0), Op::sum) != 0, usage == std::string("force"));
      }
    });
  }
}

TEST_F(KernelCopies, CallsConform) {
  for (const int ranks : {2, 3}) run_processes(ranks, long_calls);
}

TEST_F(KernelCopies, CallsConformWithoutThem) {
  const ScopedVariable off("UNISONO_KERNEL_COPY", "off");
  run_processes(3, long_calls);
}

// The longest blocks take three copies, so a refusal also comes in the middle of one.
TEST_F(KernelCopies, CallsConformWhenTheKernelRefusesNowAndThen) {
  run_processes(3, [](Communicator& world) {
    int copies = world.rank();
    before_kernel_copy = [&] { return ++copies % 4 != 0; };
    long_calls(world);
  });
}

TEST_F(KernelCopies, CallsConformWhenOneProcessIsClosedToTheOthers) {
  const Id id = create_id();
  expect_success(in_processes(3, [&](int rank) {
    constexpr uid_t kNobody = 65534;
    ASSERT_TRUE(getuid() != 0 || setuid(kNobody) == 0);
    prctl(PR_SET_DUMPABLE, rank != 1);
    Communicator world(id, rank, 3, {.timeout = kPatience});
    long_calls(world);
    EXPECT_EQ(prctl(PR_GET_DUMPABLE), rank != 1);
  }));
}

TEST_F(KernelCopies, RankThatIsHeldUpUntilTheRootHasFailedWritesNothingAndTakesNothing) {
  for (const bool gathers : {true, false}) {
    const Steps steps;
    run_processes(2, [&](Communicator& world) {
      std::vector<uint8_t> all(2 * kMiB, 1);
      std::vector<uint8_t> own(kMiB, 2);
      before_kernel_copy = [&] {
        world.abort("to give up");
        steps.await(1);
        return true;
      };
      EXPECT_EQ(error_of([&] { gathers ? world.gather(own, all, 0) : world.scatter(all, own, 0); }).status(),
                UNISONO_ABORTED);
      std::ranges::fill(all, 3);
      steps.take();
      steps.await(2);
      EXPECT_EQ(std::ranges::count(all, 3), all.size());
    });
  }
}

}  // namespace
}  // namespace unisono::testing
