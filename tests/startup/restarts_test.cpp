// What earlier attempts leave behind, and ids whose makers are gone.

#include "bootstrap/id.h"
#include "startup/common.h"

namespace unisono::testing {
namespace {

TEST(Restarts, MeetInAStoreHoweverEarlierAttemptsWent) {
  FolderStore store;
  const auto attempt = [&](int late) {
    expect_success(in_processes(3, [&](int rank) {
      if (rank == late) std::this_thread::sleep_for(50ms);
      for (int round = 0; round < 2; ++round) expect_sum_of_ranks(store.join(rank, 3));
    }));
  };
  for (const int absent : {0, 1, 2}) {
    attempt(0);
    // The others are killed while they wait.
    {
      std::vector<Child> ranks;
      for (int rank = 0; rank < 3; ++rank) {
        if (rank != absent) ranks.emplace_back([&] { std::ignore = store.join(rank, 3); });
      }
      std::this_thread::sleep_for(100ms);
    }
    attempt(absent);
  }
  EXPECT_THAT(error_of([&] { std::ignore = store.join(0, 3, 100ms); }),
              IsError(UNISONO_TIMED_OUT, HasSubstr("ranks 1-2 of 3")));
  attempt(0);
}

TEST(Restarts, OfARankByHandAreNotToldOfTheFailureThatTheyFollow) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    set_variable("UNISONO_LOG", "off");
    // Rank 2 is absent from the first attempt, so that attempt's server stays to tell it.
    expect_success(hosts.start({0, 1, 1}, [](int rank) {
      if (rank == 2) return;
      EXPECT_THAT(error_of([&] { Communicator({.timeout = rank == 0 ? 1s : kPatience}); }),
                  IsError(UNISONO_TIMED_OUT, HasSubstr(" of 3")));
      set_variable("WORLD_SIZE", "2");
      join_by_environment();
    }));
  });
}

// As its agents would start them, with the store that they keep.
TEST(Restarts, UnderTorchrunMeetWhateverEachNodeHasCounted) {
  if (shell("command -v torchrun").status != 0) GTEST_SKIP() << "torchrun is not installed";
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.enter(0);
    const Outcome outcome =
        shell(R"(torchrun --nproc-per-node 1 --max-restarts 3 --master-addr 10.77.0.1 --no-python sh -ec '
        export WORLD_SIZE=2
        start() { RANK=$1 TORCHELASTIC_RESTART_COUNT=$2 timeout $3 several_worlds; }
        attempt() { start 1 $2 60 & sleep 0.2; start 0 $1 60; wait $!; }
        attempt 0 0
        attempt 0 1
        start 0 1 0.3 || true
        attempt 2 1
        UNISONO_INTERFACE=none start 0 3 60 || true
        attempt 4 1
        UNISONO_TOKEN=one RANK=0 several_worlds &
        UNISONO_TOKEN=two start 1 5 60 || true
        UNISONO_ENCRYPT=on start 1 5 60 || kill $!')");
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_THAT(outcome.output,
                ContainsRegex("(rank 1 of 2: 1.*){4}UNISONO_TOKEN differs.*through torchrun's store in the clear"));
  });
}

impl::Settings patient_settings() { return {.timeout = 2 * kPatience}; }

// An id of a process that has ended since.
unisono_id orphaned_id(const std::function<unisono_id()>& make) {
  std::array<int, 2> ends{};
  unisono_id id{};
  EXPECT_EQ(pipe(ends.data()), 0);
  Child([&] {
    id = make();
    EXPECT_EQ(write(ends[1], &id, sizeof id), sizeof id);
  }).wait();
  EXPECT_EQ(read(ends[0], &id, sizeof id), sizeof id);
  for (const int end : ends) close(end);
  return id;
}

TEST(Ids, WhoseMakerHasDiedFailAtOnce) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    const auto expect_loss = [&](unisono_reach reach, int host) {
      hosts.enter(0);
      const unisono_id id = orphaned_id([&] { return impl::create_id_for_one_try(reach, patient_settings()); });
      hosts.enter(host);
      EXPECT_THAT([&] { impl::bootstrap_by_id(id, 1, 2, patient_settings()); },
                  ::testing::ThrowsMessage<impl::Error>(AllOf(HasSubstr("Connection refused"), HasSubstr("has died"))));
    };
    expect_loss(UNISONO_THIS_HOST, 0);
    expect_loss(UNISONO_ANY_HOST, 1);
    // Also where one of its addresses is silent.
    hosts.configure(0, "ip address add 10.9.0.1/24 dev eth0");
    hosts.configure(1, "ip route add 10.9.0.0/24 via 10.77.0.99");
    expect_loss(UNISONO_ANY_HOST, 1);
  });
}

TEST(Ids, ThatAreNeverUsedLeaveNoThreadAndNoDescriptor) {
  Hosts::run(1, false, [](const Hosts& hosts) {
    hosts.enter(0);
    const auto resources = [] {
      return open_descriptors() + std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    const size_t before = resources();
    impl::create_id(UNISONO_ANY_HOST, {.timeout = 100ms});
    impl::create_id_for_one_try(UNISONO_THIS_HOST, {.timeout = 100ms});
    EXPECT_GT(resources(), before);
    for (int tries = 0; tries < 3000 && resources() != before; ++tries) std::this_thread::sleep_for(20ms);
    EXPECT_EQ(resources(), before);
  });
}

}  // namespace
}  // namespace unisono::testing
