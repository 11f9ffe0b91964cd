#include <netinet/in.h>
#include <unistd.h>

#include "support/job.h"

namespace unisono::testing {
namespace {

std::string free_port() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr*>(&address), length), 0);
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &length);
  close(probe);
  return std::to_string(ntohs(address.sin_port));
}

// Ranks whose settings look as if they came from a file with CRLF line ends.
void by_hand(int ranks, const std::function<void(int rank)>& body) {
  const std::string port = free_port();
  expect_success(in_processes(ranks, [&](int rank) {
    set_variable("RANK", std::to_string(rank) + "\r");
    set_variable("WORLD_SIZE", " " + std::to_string(ranks) + "\r");
    set_variable("UNISONO_ADDRESS", "127.0.0.1:" + port + "\r");
    set_variable("UNISONO_TIMEOUT", "60");
    body(rank);
  }));
}

Error creation_error() {
  return error_of([] { const Communicator world; });
}

TEST(SetUp, RanksStartedByHandMeetAgainAndAgain) {
  by_hand(3, [](int rank) {
    for (int round = 0; round < 20; ++round) {
      Communicator world;
      EXPECT_EQ(world.rank(), rank);
      EXPECT_EQ(world.all_reduce(rank, Op::sum), 3);
    }
  });
}

TEST(SetUp, OneRanksBadSettingReachesAll) {
  by_hand(3, [](int rank) {
    if (rank == 2) set_variable("UNISONO_LOG", "loud");
    EXPECT_THAT(creation_error(), IsError(UNISONO_INVALID_SETTING, HasSubstr("UNISONO_LOG=\"loud\"")));
  });
}

TEST(SetUp, DifferingSettingsAreShown) {
  by_hand(3, [](int rank) {
    set_variable("UNISONO_TRANSPORTS", rank == 1 ? "shm" : "shm,cuda");
    EXPECT_THAT(creation_error(),
                IsError(UNISONO_INVALID_SETTING,
                        ContainsRegex("ranks 0, 2: UNISONO_TRANSPORTS=shm,cuda.*rank 1: +UNISONO_TRANSPORTS=shm")));
  });
}

TEST(SetUp, MissingRankIsNamed) {
  by_hand(3, [](int rank) {
    set_variable("UNISONO_TIMEOUT", "1");
    set_variable("UNISONO_LOG", "off");
    if (rank == 1) return;
    EXPECT_THAT(creation_error(), IsError(UNISONO_TIMED_OUT, HasSubstr("for rank 1 of 3")));
  });
}

TEST(SetUp, WrongTokenIsRefusedAndTheJobGoesOn) {
  by_hand(2, [](int rank) {
    if (rank == 1) {
      set_variable("UNISONO_TOKEN", "wrong");
      EXPECT_THAT(creation_error(), IsError(UNISONO_INVALID_SETTING, HasSubstr("UNISONO_TOKEN differs")));
    }
    set_variable("UNISONO_TOKEN", "right");
    EXPECT_EQ(Communicator().size(), 2);
  });
}

TEST(SetUp, IncompleteSettingsAreNamed) {
  by_hand(1, [](int /*rank*/) {
    set_variable("RANK", "4");
    EXPECT_THAT(creation_error(), IsError(UNISONO_INVALID_SETTING, HasSubstr("RANK=4 must be below WORLD_SIZE=1")));
    set_variable("WORLD_SIZE", "");
    EXPECT_THAT(creation_error(), IsError(UNISONO_INVALID_SETTING, HasSubstr("WORLD_SIZE is not set")));
  });
}

TEST(ThreadSetUp, BadIdsAndRanksAreRefused) {
  EXPECT_THAT(error_of([] { Communicator(Id{}, 0, 1); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("unisono_id_create")));
  EXPECT_THAT(error_of([] { Communicator(create_id(), 2, 2); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("rank 2")));
  EXPECT_THAT(error_of([] { Communicator(create_id(), 0, 0); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("rank count")));
}

TEST(ThreadSetUp, NoDescriptorIsLeft) {
  const size_t before = open_descriptors();
  run_threads(4, [](Communicator& world) { world.barrier(); });
  EXPECT_EQ(open_descriptors(), before);
}

}  // namespace
}  // namespace unisono::testing
