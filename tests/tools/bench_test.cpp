#include <nlohmann/json.hpp>
#include <set>

#include "support/job.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

nlohmann::json bench(const std::string& flags) {
  const Outcome outcome = shell("unisono bench --json -i 2 " + flags);
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  return nlohmann::json::parse(outcome.output);
}

TEST(Bench, TableHasTheColumnsOfNcclTests) {
  const Outcome outcome = shell("unisono bench -b 1K -e 4K -f 2 -i 2");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, ContainsRegex("size +count +type +redop +root( +time +algbw +busbw +#wrong){2}"));
  EXPECT_THAT(outcome.output, ContainsRegex("\n +4096 +1024 +float32 +sum +-1(( +[0-9.]+){3} +0){2}\n$"));
}

TEST(Bench, EveryCollectiveIsRightAsProcessesAndThreads) {
  for (const std::string mode : {"", "--threads --compute"}) {
    const nlohmann::json report =
        bench(mode + " -n 3 -r 2 -s 0,100,60K all_reduce reduce_scatter all_gather all_to_all broadcast barrier");
    ASSERT_EQ(report["results"].size(), 16);
    for (const nlohmann::json& result : report["results"]) EXPECT_EQ(result["in_place"]["wrong"], 0) << result;
    const nlohmann::json& timing = report["results"][2]["out_of_place"];
    EXPECT_DOUBLE_EQ(timing["algbw_gb_per_s"], 61440 / double(timing["time_us"]) / 1e3);
    EXPECT_DOUBLE_EQ(timing["busbw_gb_per_s"], double(timing["algbw_gb_per_s"]) * 4 / 3);
  }
}

TEST(Bench, EveryTypeAndOperatorIsRight) {
  for (const std::string type : {"int8", "uint64", "float16", "bfloat16", "float64", "float8_e4m3", "float8_e5m2"}) {
    for (const std::string op : {"sum", "product", "min", "max", "average"}) {
      EXPECT_EQ(
          bench(std::string("--threads -n 5 -s 4K -d ").append(type).append(" -o ").append(op))["results"][0]["op"],
          op);
    }
  }
}

// The status says that no element was wrong, so this only has to see that everything ran.
void expect_all_to_run(const std::string& flags) {
  const nlohmann::json report = bench("all -s 0,100,200K " + flags);
  std::set<std::string> names;
  for (const nlohmann::json& result : report["results"]) names.insert(result["collective"].get<std::string>());
  EXPECT_THAT(names, ::testing::UnorderedElementsAre(
                         "all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "barrier", "reduce",
                         "gather", "scatter", "scan", "exscan", "fan_in", "fan_out", "gatherv", "scatterv",
                         "all_gatherv", "reduce_scatterv", "all_to_allv", "ping_pong", "halo"))
      << flags;
  EXPECT_EQ(report["results"].size(), 17 * 3 + 3) << flags;
}

TEST(Bench, EveryOperationIsRightHoweverItIsCalled) {
  for (const std::string calls : {"blocking", "nonblocking", "persistent"}) {
    for (const std::string ranks : {" -n 1", " -n 2", " -n 3 -r 1 --threads --compute"}) {
      expect_all_to_run(std::string("--calls ").append(calls).append(ranks));
    }
  }
}

TEST(Bench, ScansAndReduceAreRightWithEveryOperator) {
  for (const std::string op : {"sum", "product", "min", "max", "average"}) {
    for (const std::string type : {"int8", "float8_e5m2"}) {
      const std::string flags = std::string("scan exscan reduce --threads -n 5 -r 3 -s 4K -d ").append(type);
      EXPECT_EQ(bench(std::string(flags).append(" -o ").append(op))["results"][1]["op"], op);
    }
  }
}

TEST(Bench, ReportSaysWhatWasCalled) {
  const nlohmann::json report = bench("gatherv halo ping_pong fan_out -n 3 -r 2 -s 100 --calls persistent");
  EXPECT_EQ(report["calls"], "persistent");
  std::vector<std::array<int, 3>> rows;
  for (const nlohmann::json& row : report["results"]) rows.push_back({row["bytes"], row["count"], row["root"]});
  EXPECT_EQ(rows, (std::vector<std::array<int, 3>>{{96, 8, 2}, {96, 12, -1}, {100, 25, -1}, {0, 0, 2}}));

  const nlohmann::json usual = bench("-s 8");
  EXPECT_EQ(usual["calls"], "blocking");
  ASSERT_EQ(usual["results"].size(), 1);
  EXPECT_EQ(usual["results"][0]["collective"], "all_reduce");
}

TEST(Bench, FlagsAreReadAsPeopleTypeThem) {
  const nlohmann::json results = bench("AllReduce -d Float32 -m HOST -s '1M,1MiB, 1 mb,1048576'")["results"];
  ASSERT_EQ(results.size(), 4);
  for (const nlohmann::json& result : results) EXPECT_EQ(result["bytes"], 1 << 20);
}

TEST(Bench, PaddedNumbersAreDecimal) {
  const nlohmann::json report = bench("broadcast --threads -n 010 -r 09 -d int8 -s 0100,010K");
  EXPECT_EQ(report["ranks"], 10);
  EXPECT_EQ(report["results"][0]["root"], 9);
  EXPECT_EQ(report["results"][0]["bytes"], 100);
  EXPECT_EQ(report["results"][1]["bytes"], 10 * kKiB);
  EXPECT_EQ(bench("-d int8 -b 010 -e 0100 -f 010")["results"][1]["bytes"], 100);
}

TEST(Bench, BadFlagsAreRefused) {
  for (const std::string flags : {"-s 1X", "-s -1", "-d float", "gossip", "-b 2K -e 1K", "-f 1", "--calls later"}) {
    EXPECT_EQ(shell("unisono bench " + flags).status, 2) << flags;
  }
  EXPECT_THAT(shell("unisono bench broadcast -r 5 -s 8").output, HasSubstr("the root is 5"));
}

}  // namespace
}  // namespace unisono::testing
