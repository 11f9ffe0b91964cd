#include "support/job.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

TEST(Examples, FirstProgramsRunAloneAndUnderTheLauncher) {
  for (const std::string program : {"first_c", "first_cpp"}) {
    EXPECT_EQ(shell(program).output, "rank 0: the sum is 1\n");
    EXPECT_EQ(shell("unisono run -n 2 -- " + program + " | sort").output,
              "rank 0: the sum is 3\nrank 1: the sum is 3\n");
  }
}

TEST(Examples, SolverReachesTheKnownSolutionWithAnyRankCount) {
  for (const std::string ranks : {"1", "2", "7"}) {
    const Outcome outcome = shell("unisono run -n " + ranks + " -- unisono-poisson --grid 50");
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, ContainsRegex("largest error 2.8[0-9]*e-05 .*: right"));
  }
}

TEST(Examples, SurvivorsGetTheRightAnswerWhileRanksAreKilled) {
  for (const std::string transport : {"shm", "tcp"}) {
    const Outcome outcome = shell("UNISONO_TRANSPORTS=" + transport + R"( unisono run -n 5 --keep-going -- sh -c '
      case $RANK in 0) exec timeout -s KILL 0.8 $0;; 3) exec timeout -s KILL 1.5 $0;; *) exec $0;; esac' unisono-survivors)");
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, HasSubstr("pi is 3.1415926536, by 3 ranks: right"));
  }
}

TEST(Examples, HostProgramsNeverLookForCuda) {
  const Outcome outcome =
      shell("LD_DEBUG=libs unisono run -n 2 -- unisono-poisson --grid 8 2>&1 | grep 'find library'");
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("libunisono"), Not(HasSubstr("libcuda"))));
}

TEST(Examples, LimitOnFileSizesIsAnErrorAndNoSignal) {
  EXPECT_THAT(shell("ulimit -f 8; first_c").output, HasSubstr("raise `ulimit -f`"));
}

}  // namespace
}  // namespace unisono::testing
