#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <unistd.h>

#include <thread>

#include "network/faults.h"
#include "support/conformance.h"

namespace unisono::testing {
namespace {

using ::testing::Not;

// All that host 1 sends and receives while `body` runs.
std::string capture(const Hosts& hosts, const std::function<void()>& body) {
  hosts.enter(1);
  const int tap = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, htons(ETH_P_ALL));
  const int room = 8 << 20;
  EXPECT_EQ(setsockopt(tap, SOL_SOCKET, SO_RCVBUF, &room, sizeof room), 0);
  body();
  std::string all;
  std::string packet(1 << 17, '\0');
  for (ssize_t bytes = 0; (bytes = read(tap, packet.data(), packet.size())) > 0;) all.append(packet, 0, bytes);
  close(tap);
  return all;
}

TEST(Encryption, CaptureHoldsNeitherDataNorSetUpNorNotes) {
  for (const bool encrypts : {false, true}) {
    const ScopedVariable encryption("UNISONO_ENCRYPT", encrypts ? "on" : "off");
    Hosts::run(2, false, [&](const Hosts& hosts) {
      const std::string seen = capture(hosts, [&] {
        hosts.run_ranks({0, 1}, [](Communicator& world) {
          std::string data = "the weights of the model";
          world.broadcast(std::span(reinterpret_cast<uint8_t*>(data.data()), data.size()), 0);
          if (world.rank() == 1) return world.abort("the reason for the end");
          EXPECT_EQ(error_of([&] { world.barrier(); }).status(), UNISONO_ABORTED);
        });
      });
      EXPECT_GT(seen.size(), 2000);
      for (const char* text : {"the weights of the model", "UNISONO_TRANSPORTS=", "the reason for the end"})
        EXPECT_EQ(seen.find(text) == std::string::npos, encrypts) << text;
    });
  }
}

TEST(Encryption, EveryCallConformsAndMulticastIsLeftOut) {
  const ScopedVariable encryption("UNISONO_ENCRYPT", "on");
  const ScopedVariable log("UNISONO_LOG", "info");
  Hosts::run(3, false, [](const Hosts& hosts) {
    ::testing::internal::CaptureStderr();
    hosts.run_ranks({0, 0, 1, 2}, [](Communicator& world) {
      expect_conforms(world, {Kind::broadcast, 1 << 20});
      expect_random_calls_conform(world, kKindCount, 1 << 19);
    });
    EXPECT_THAT(::testing::internal::GetCapturedStderr(),
                AllOf(HasSubstr("does not use multicast, since it cannot be encrypted"), HasSubstr("UCX is not used")));
  });
}

TEST(Encryption, PathsThatCannotHaveItAreRefusedWhenForced) {
  const ScopedVariable encryption("UNISONO_ENCRYPT", "on");
  Hosts::run(2, false, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 1}, [](int /*rank*/) {
      set_variable("UNISONO_TRANSPORTS", "ucx");
      EXPECT_THAT(error_of([] { Communicator(); }), IsError(UNISONO_INVALID_SETTING, HasSubstr("only tcp")));
    }));
    const ScopedVariable multicast("UNISONO_MULTICAST", "force");
    hosts.run_ranks({0, 1}, [](Communicator& world) {
      EXPECT_THAT(error_of([&] { expect_conforms(world, {Kind::broadcast, 1 << 16}); }),
                  IsError(UNISONO_UNSUPPORTED, HasSubstr("cannot be encrypted")));
    });
  });
}

TEST(Encryption, RankThatDiffersIsToldWhy) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 1}, [](int rank) {
      set_variable("UNISONO_ENCRYPT", rank == 0 ? "on" : "off");
      const Error error = error_of([&] { Communicator({.timeout = rank == 0 ? 2s : kPatience}); });
      EXPECT_THAT(error.what(), HasSubstr(rank == 0 ? "rank 1" : "UNISONO_ENCRYPT must be the same"));
    }));
  });
}

}  // namespace
}  // namespace unisono::testing
