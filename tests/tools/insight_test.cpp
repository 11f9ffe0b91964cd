// The trace, `unisono doctor` and `unisono plan`.

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "support/hosts.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

std::vector<nlohmann::json> events_named(const std::string& file, const std::string& name) {
  std::vector<nlohmann::json> found;
  for (const nlohmann::json& event : nlohmann::json::parse(std::ifstream(file))) {
    if (event["name"] == name) found.push_back(event);
  }
  return found;
}

TEST(Trace, ShowsEveryRanksCallsAndWhoWasAwaited) {
  const std::string file = ::testing::TempDir() + "unisono trace " + std::to_string(getpid());
  std::ofstream(file) << "an earlier job's";
  const ScopedVariable trace("UNISONO_TRACE", file);
  run_processes(3, [](Communicator& world) {
    Communicator named = world.duplicate({.name = "a \"b\"\n\xff"});
    std::vector<float> data(1000);
    if (world.rank() == 1) std::this_thread::sleep_for(200ms);
    named.all_reduce(data, Op::sum);
    Request request;
    world.scan(data, Op::sum, {.request = &request});
    request.wait();
    if (world.rank() != 1) world.rank() == 0 ? world.send(data, 2) : world.receive(data, 0);
    error_of([&] { world.broadcast(data, world.rank()); });
  });
  EXPECT_EQ(events_named(file, "thread_name").size(), 6);
  int waiters = 0;
  for (const nlohmann::json& event : events_named(file, "all_reduce")) {
    EXPECT_EQ(event["args"]["path"], "shared memory");
    EXPECT_EQ(event["args"]["bytes"], 4000);
    waiters += int{event["args"]["microseconds waited for"].contains("rank 1")};
  }
  EXPECT_EQ(waiters, 2);
  EXPECT_EQ(events_named(file, "scan").at(2)["args"]["algorithm"], "slots");
  EXPECT_THAT(events_named(file, "broadcast").at(0)["args"]["error"].get<std::string>(),
              HasSubstr("differs between ranks"));
  EXPECT_THAT(nlohmann::json(events_named(file, "send")).dump(), HasSubstr(R"("bytes":4000,"failed":false,"peer":2)"));
  std::filesystem::remove(file);
}

TEST(Trace, NamesTheAlgorithmThatThePlanForetells) {
  const std::string file = ::testing::TempDir() + "unisono-routes-" + std::to_string(getpid());
  const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
  const std::array<size_t, 3> sizes{8, 100000, 4 * kMiB};
  {
    const ScopedVariable trace("UNISONO_TRACE", file);
    run_processes(6, [&](Communicator& world) {
      for (const size_t bytes : sizes) {
        std::vector<float> data(bytes / sizeof(float));
        world.all_reduce(data, Op::sum);
      }
    });
  }
  std::set<std::pair<size_t, std::string>> taken;
  for (const nlohmann::json& event : events_named(file, "all_reduce"))
    taken.emplace(event["args"]["bytes"], event["args"]["algorithm"]);
  ASSERT_EQ(taken.size(), sizes.size());
  EXPECT_NE(taken.begin()->second, taken.rbegin()->second);
  for (const auto& [bytes, algorithm] : taken)
    EXPECT_THAT(shell("unisono plan -n 6 -s " + std::to_string(bytes)).output, HasSubstr("Algorithm  " + algorithm));
  std::filesystem::remove(file);
}

TEST(Trace, FileThatCannotBeWrittenIsNamed) {
  const ScopedVariable trace("UNISONO_TRACE", "/nonexistent/trace.json");
  EXPECT_THAT(error_of([] { Communicator(); }), IsError(UNISONO_SYSTEM_ERROR, HasSubstr("/nonexistent/trace.json")));
}

#ifdef NVTX_LISTENER
TEST(Trace, RangesReachNvtxOnlyWithATrace) {
  const std::string listening = "NVTX_INJECTION64_PATH=" NVTX_LISTENER " ";
  EXPECT_THAT(shell("file=$(mktemp); UNISONO_TRACE=$file " + listening + "first_cpp; rm $file").output,
              HasSubstr("range all_reduce("));
  EXPECT_THAT(shell(listening + "first_cpp").output, Not(HasSubstr("range")));
}
#endif

TEST(Doctor, AloneItTriesTwoRanksAndSendsNoMulticast) {
  const Outcome outcome = shell("UNISONO_TRANSPORTS=shm unisono doctor");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, AllOf(ContainsRegex("shared memory +works +[0-9.]+ us"), ContainsRegex("TCP +works"),
                                    HasSubstr("Add tcp to UNISONO_TRANSPORTS"), ContainsRegex("multicast +not tried")));
}

TEST(Doctor, OnSeveralHostsItFindsWhatIsBlocked) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    for (const char* multicast : {"multicast +works", "does not hear the group\n +Let UDP"}) {
      expect_success(hosts.start({0, 1}, [&](int rank) {
        const Outcome outcome = shell("unisono doctor");
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        if (rank != 0) return;
        EXPECT_THAT(outcome.output, AllOf(ContainsRegex("shared memory +does not work"), ContainsRegex(multicast)));
      }));
      hosts.configure(1,
                      "nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; };"
                      "add rule inet wall in meta l4proto udp drop'");
    }
  });
}

TEST(Doctor, ASlowPathGetsAShortMessage) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.configure(0, "tc qdisc add dev eth0 root tbf rate 50mbit burst 16k latency 50ms");
    expect_success(hosts.start({0, 1}, [](int rank) {
      const Outcome outcome = shell("unisono doctor");
      EXPECT_EQ(outcome.status, 0) << outcome.output;
      if (rank != 0) return;
      EXPECT_THAT(outcome.output, ContainsRegex("TCP +works [^\n]* GB/s for 64 KiB"));
    }));
  });
}

TEST(Plan, ShowsPathAlgorithmAndTime) {
  for (const auto& [arguments, expected] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "Path +shared memory\nPredicted +[0-9.]+ us"},
           {"-n 8 --gpus 1", "shared GPU, one kernel"},
           {"-n 8 --hosts 8 -s 8", "Algorithm +doubling"},
           // Each link carries one and a half times the message.
           {"All_Reduce -n 4 --hosts 4 -s 64MiB --rate '1 GBit' --latency 10us", "Predicted +84[0-9.]+ ms"},
           {"broadcast -n 8 --hosts 8 -s 16M", "Algorithm +chain.*multicast"},
           {"-n 16384 --hosts 2048 -s 1G", "Algorithm +halving"},
           {"--rate 10", "unit"},
           {"-n 16385", "must be from 1 to 16384"},
           {"-n 2 --hosts 3", "cannot fill"},
           {"allreduce", "is not one of all_reduce"}}) {
    EXPECT_THAT(shell(std::string("unisono plan ") + arguments).output, ContainsRegex(expected));
  }
  EXPECT_THAT(shell("UNISONO_TUNE=all_reduce:halving unisono plan").output, HasSubstr("halving, from UNISONO_TUNE"));
}

}  // namespace
}  // namespace unisono::testing
