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

TEST(Run, KeepGoingSucceedsIfAnyRankDoes) {
  const Outcome outcome =
      shell(R"(unisono run -n 3 --keep-going -- sh -c '[ $RANK = 2 ] || exit 7; sleep 0.5; echo survived')");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, AllOf(ContainsRegex("rank 1 .* exited with status 7"), HasSubstr("survived")));
  EXPECT_EQ(shell("unisono run -n 3 --keep-going -- sh -c 'exit 7'").status, 7);
}

TEST(Run, ReplacesFailedRanksUpToTheLimitWhileOthersRun) {
  const Outcome outcome = shell(R"(cd $(mktemp -d); unisono run -n 2 --replace 2 -- sh -c '
      [ $RANK = 0 ] || { echo "$RANK/$UNISONO_JOIN" >> lives; kill -KILL $$; }
      for look in $(seq 600); do [ $(cat lives | wc -l) = 3 ] || sleep 0.1; done; sleep 0.3' 2> /dev/null
    echo $?; cat lives; rm -r $PWD)");
  EXPECT_EQ(outcome.output, "0\n1/\n1/1\n1/1\n");
  EXPECT_EQ(shell("unisono run -n 1 --replace 5 -- sh -c 'echo life; exit 7' 2> /dev/null; echo $?").output,
            "life\n7\n");
  EXPECT_EQ(shell("unisono run -n 1 --replace -1 -- true").status, 2);
}

TEST(Run, JobThatIsToldToEndGetsNoReplacements) {
  const Outcome outcome = shell(R"(unisono run -n 2 --replace 5 -- sh -c '
      [ $RANK = 0 ] || exec sleep 60; trap "" TERM; sleep 0.2; kill -TERM $PPID; sleep 0.5')");
  EXPECT_THAT(outcome.output, AllOf(ContainsRegex("rank 1 .* signal 15"), Not(HasSubstr("replaces"))));
}

TEST(Run, KeepsTheUsersTokenAndStoreAddress) {
  EXPECT_EQ(
      shell(
          "UNISONO_TOKEN=mine MASTER_PORT=5 unisono run -n 1 -- sh -c 'echo $UNISONO_TOKEN $MASTER_ADDR:$MASTER_PORT'")
          .output,
      "mine 127.0.0.1:5\n");
}

TEST(Run, PaddedNumbersAreDecimal) {
  for (const std::string flag : {"-n 010", "-n010", "--ranks=0010", "-n +010"}) {
    EXPECT_EQ(shell("unisono run " + flag + " -- echo 010 | uniq -c | xargs").output, "10 010\n") << flag;
  }
  EXPECT_EQ(shell("unisono run -n 08 -- echo | wc -l").output, "8\n");
  EXPECT_EQ(shell("unisono run -n 00 -- true").status, 2);
  const Outcome plain = shell("unisono plan -n 20 --hosts 10 -s 10K");
  EXPECT_EQ(plain.status, 0);
  EXPECT_EQ(shell("unisono plan -n 020 --hosts 010 -s 010K").output, plain.output);
}

TEST(Run, TraceThatIsOffWritesNoFile) {
  EXPECT_EQ(shell(R"(cd $(mktemp -d) && for word in off 0 None on; do
      UNISONO_TRACE=$word unisono run -n 2 -- first_c > /dev/null; done; ls; rm -r $PWD)")
                .output,
            "on\n");
}

TEST(Run, DoctorKnowsThatAllTransportsLackNone) {
  const Outcome outcome = shell("UNISONO_TRANSPORTS=all UNISONO_MULTICAST=0 unisono doctor");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("works"), Not(HasSubstr("to UNISONO_TRANSPORTS to use it"))));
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
