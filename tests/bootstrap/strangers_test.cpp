#include <arpa/inet.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "support/conformance.h"
#include "support/hosts.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

// Connections to a port of the test's own private network: some close, some idle, and some send junk of every length.
std::vector<int> pester(uint16_t port, int count) {
  Random random(port);
  std::vector<int> kept;
  for (int i = 0; i < count; ++i) {
    const int stranger = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr("10.77.0.1")}};
    for (int attempt = 0;
         attempt < 1000 && connect(stranger, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0;
         ++attempt) {
      std::this_thread::sleep_for(10ms);
    }
    const Bytes junk = random_elements(UNISONO_UINT8, i % 3 == 0 ? 0 : random() % (i % 3 == 1 ? 64 : 20000), random);
    send(stranger, junk.data(), junk.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (i % 5 == 0) {
      close(stranger);
    } else {
      kept.push_back(stranger);
    }
  }
  return kept;
}

TEST(Strangers, DisturbNeitherSetUpNorARunningJob) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 1}, [&](int rank) {
      if (rank == 1) {
        EXPECT_EQ(pester(29500, 300).size(), 240);
      }
      Communicator world({.timeout = kPatience});
      const size_t descriptors = open_descriptors();
      const size_t memory = proportional_memory();
      const int port = world.broadcast(rank == 0 ? std::stoi(shell("ss -Hnlt | sed 's/.*10.77.0.1://'").output) : 0, 0);
      if (rank == 1) pester(port, 500);
      world.barrier();
      if (rank == 0) {
        EXPECT_LT(open_descriptors(), descriptors + 70);
        EXPECT_LT(proportional_memory(), memory + (size_t{2} << 20));
      }
      // The connections for messages are new, and must get past the strangers.
      std::array value{rank};
      rank == 1 ? world.send(value, 0) : world.receive(value, 1);
      EXPECT_EQ(value[0], 1);
      expect_random_calls_conform(world, kKindCount, 1 << 16);
    }));
  });
}

TEST(Strangers, AnotherProgramOrVersionOnThePortIsNamed) {
  Hosts::run(1, false, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 0}, [](int rank) {
      if (rank == 1) {
        EXPECT_THAT(error_of([] { const Communicator world; }),
                    IsError(UNISONO_INVALID_SETTING, HasSubstr("another version of Unisono")));
        return;
      }
      const int listener = socket(AF_INET, SOCK_STREAM, 0);
      const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(29500)};
      ASSERT_EQ(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) + listen(listener, 1), 0);
      const std::array<uint64_t, 2> challenge_of_version_999{0x756e69736f6e'0999, 42};
      EXPECT_EQ(write(accept(listener, nullptr, nullptr), &challenge_of_version_999, sizeof challenge_of_version_999),
                16);
    }));
  });
}

TEST(Confinement, FullSharedMemoryFolderAndUnreadableProcessesDoNotMatter) {
  Hosts::run(1, false, [](const Hosts& /*hosts*/) {
    ASSERT_EQ(unshare(CLONE_NEWNS) + mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("none", "/dev/shm", "tmpfs", 0, "size=4k"), 0);
    std::ofstream("/dev/shm/full") << std::string(4096, 'x');
    run_processes(3, [](Communicator& world) {
      prctl(PR_SET_DUMPABLE, 0);
      expect_random_calls_conform(world, kKindCount, 4 << 20);
    });
  });
}

}  // namespace
}  // namespace unisono::testing
