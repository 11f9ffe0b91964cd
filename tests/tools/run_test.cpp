#include <sched.h>

#include <csignal>

#include "support/job.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

TEST(Run, RanksGetTheirNumbersAndUntouchedArguments) {
  EXPECT_EQ(shell(R"(unisono run -n 2 -- sh -c 'echo "$RANK/$WORLD_SIZE $0 $1 $2"' -n '$HOME; x' -- | sort)").output,
            "0/2 -n $HOME; x --\n1/2 -n $HOME; x --\n");
  EXPECT_EQ(shell("unisono run -n 1 echo -n a -- b").output, "a -- b");
}

TEST(Run, OnlyRankZeroReadsStandardInput) {
  EXPECT_EQ(shell(R"(echo text | unisono run -n 3 -- sh -c 'sed "s/^/$RANK /"')").output, "0 text\n");
}

TEST(Run, FirstFailureEndsTheRestAndGivesTheStatus) {
  const Outcome outcome = shell(R"(unisono run -n 3 -- sh -c '[ $RANK = 1 ] && exit 7; sleep 600; echo survived')");
  EXPECT_EQ(outcome.status, 7);
  EXPECT_THAT(outcome.output, ContainsRegex("rank 1 .* exited with status 7"));
}

TEST(Run, RanksThatIgnoreTerminationAreKilled) {
  EXPECT_EQ(shell(R"(trap '' TERM; unisono run -n 2 -- sh -c '[ $RANK = 0 ] && kill -KILL $$; sleep 600')").status,
            128 + SIGKILL);
}

TEST(Run, SignalsReachEveryRank) {
  const Outcome outcome = shell(R"(cd $(mktemp -d) && mkfifo ready && exec 3<>ready && rm -r $PWD && cd /
    unisono run -n 2 -- sh -c 'trap "echo got it; exit 0" USR1; echo >&3; for i in $(seq 600); do sleep 0.1; done' &
    read line <&3; read line <&3; kill -USR1 $!; wait $!)");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, ContainsRegex("got it.*got it"));
}

TEST(Run, RanksDieWithTheLauncher) {
  // The pipe ends, and so does cat, only once every rank is gone.
  EXPECT_EQ(shell(R"(unisono run -n 2 -- sh -c '[ $RANK = 1 ] && kill -KILL $PPID; exec sleep 600' | cat)").status, 0);
}

TEST(Run, RanksAreBoundOnlyWhenTheyFit) {
  cpu_set_t cpus;
  ASSERT_EQ(sched_getaffinity(0, sizeof cpus, &cpus), 0);
  const int count = CPU_COUNT(&cpus);
  const auto distinct_masks = [](int ranks, const std::string& flags) {
    return std::stoi(shell("unisono run -n " + std::to_string(ranks) + flags +
                           " -- grep Cpus_allowed_list /proc/self/status | sort -u | wc -l")
                         .output);
  };
  EXPECT_EQ(distinct_masks(count, ""), count);
  EXPECT_EQ(distinct_masks(count, " --no-bind"), 1);
  EXPECT_EQ(distinct_masks(count + 1, ""), 1);
}

TEST(Run, BadCommandLinesAreExplained) {
  const Outcome missing = shell("unisono run -n 2 -- ./no-such-program");
  EXPECT_EQ(missing.status, 127);
  EXPECT_THAT(missing.output, HasSubstr("cannot run ./no-such-program: No such file"));
  for (const std::string line :
       {"run -n 0 -- true", "run -n two -- true", "run -n 2", "run -- true", "run -n 2 --bogus true"}) {
    EXPECT_EQ(shell("unisono " + line).status, 2) << line;
  }
}

TEST(Info, ShowsWhatWasFoundAndEverySetting) {
  const Outcome outcome = shell("UNISONO_TIMEOUT=5min unisono info");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output,
              AllOf(HasSubstr("kernels"), HasSubstr("CUDA"), HasSubstr("\"5min\""), HasSubstr("warn (default)")));
  EXPECT_EQ(shell("UNISONO_TIMEOUT=soon unisono info").status, 1);
}

}  // namespace
}  // namespace unisono::testing
