#pragma once

#include "support/hosts.h"

namespace unisono::testing {

// A suite that runs on every transport. "hosts" is shared memory and TCP together, with ranks spread unevenly.
class OnEveryTransport : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "ucx" && HAS_UCX == 0) GTEST_SKIP() << "this build has no UCX";
  }

  // Each rank gets a process and a function that joins the others. `check` gets their exit statuses.
  static void start(int ranks, const std::function<void(int rank, const std::function<Communicator()>& join)>& body,
                    const std::function<void(const std::vector<int>&)>& check = expect_success) {
    if (GetParam() != "hosts") {
      const ScopedVariable transports("UNISONO_TRANSPORTS", GetParam());
      const Id id = create_id();
      return check(in_processes(
          ranks, [&](int rank) { body(rank, [&] { return Communicator(id, rank, ranks, {.timeout = kPatience}); }); }));
    }
    std::vector<int> host_of{0, 0, 1, 2, 2, 2, 2, 0};
    host_of.resize(ranks);
    if (ranks == 2) host_of[1] = 1;
    Hosts::run(3, false, [&](const Hosts& hosts) {
      check(hosts.start(host_of, [&](int rank) { body(rank, [] { return Communicator({.timeout = kPatience}); }); }));
    });
  }

  static void run(int ranks, const RankBody& body) {
    start(ranks, [&](int /*rank*/, const auto& join) {
      Communicator world = join();
      body(world);
    });
  }
};

#define UNISONO_ON_EVERY_TRANSPORT(suite)                                            \
  using suite = OnEveryTransport; /* NOLINT(bugprone-macro-parentheses) */           \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values("shm", "tcp", "ucx", "hosts"), \
                           [](const auto& test) { return test.param; })

}  // namespace unisono::testing
