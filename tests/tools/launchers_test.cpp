// The real launchers, each inside a private network.

#include "support/hosts.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

void expect_job_of_three(const std::string& launcher, const std::string& script) {
  if (shell("command -v " + launcher).status != 0) GTEST_SKIP() << launcher << " is not installed";
  Hosts::run(2, false, [&](const Hosts& hosts) {
    hosts.enter(0);
    const Outcome outcome = shell("set -e; program=$(command -v several_worlds)\n" + script);
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("rank 0 of 3: 3"), HasSubstr("rank 1 of 3: 3"), HasSubstr("rank 2 of 3: 3")));
  });
}

TEST(Launchers, OpenMpi) {
  if (shell("unisono info | grep 'PMIx.*not built in'").status == 0) GTEST_SKIP() << "this build has no PMIx";
  expect_job_of_three("mpirun.openmpi", "mpirun.openmpi --allow-run-as-root --oversubscribe -n 3 $program");
}

TEST(Launchers, Mpich) { expect_job_of_three("mpiexec.mpich", "mpiexec.mpich -iface lo -n 3 $program"); }

// The launcher takes the two names for two hosts, so the ranks meet over the network.
TEST(Launchers, MpichOnTwoNodes) {
  expect_job_of_three("mpiexec.mpich", "mpiexec.mpich -iface lo -launcher fork -hosts one:2,two:1 -n 3 $program");
}

TEST(Launchers, Torchrun) { expect_job_of_three("torchrun", "torchrun --nproc-per-node 3 --no-python $program"); }

TEST(Launchers, TorchrunOnThreeNodes) {
  expect_job_of_three("torchrun", R"(for node in 0 1 2; do
      torchrun --nnodes 3 --node-rank $node --master-addr 10.77.0.1 --no-python $program & jobs="$jobs $!"
    done
    for job in $jobs; do wait $job; done)");
}

TEST(Launchers, MasterAddressServesByHand) {
  expect_job_of_three("env", R"(for rank in 0 1 2; do
      RANK=$rank WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 $program &
    done; wait)");
}

// MASTER_ADDR is then PyTorch's, whose store may hold the port.
TEST(Launchers, OwnLauncherDoesNotMeetAtTheMasterAddress) {
  expect_job_of_three("env", "unisono run -n 3 -- env MASTER_ADDR=10.77.0.99 MASTER_PORT=29500 $program");
}

TEST(Launchers, UnrelatedRankAndWorldSizeAreIgnoredUnderOpenMpi) {
  if (shell("unisono info | grep 'PMIx.*not built in'").status == 0) GTEST_SKIP() << "this build has no PMIx";
  expect_job_of_three("mpirun.openmpi",
                      "RANK=gold WORLD_SIZE=large mpirun.openmpi --allow-run-as-root --oversubscribe -n 3 $program");
}

TEST(Launchers, UnrelatedRankAndWorldSizeAreIgnoredUnderMpich) {
  for (const std::string variables :
       {"RANK=gold WORLD_SIZE=0", "RANK=7 WORLD_SIZE=2", "RANK=gold MASTER_ADDR=127.0.0.1"}) {
    expect_job_of_three("mpiexec.mpich", variables + " mpiexec.mpich -iface lo -n 3 $program");
  }
}

TEST(Launchers, UnrelatedRankAndWorldSizeAreIgnoredWithAnId) {
  const Outcome outcome = shell("RANK=gold WORLD_SIZE=large unisono bench --threads -s 8 -i 1");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST(Launchers, BadRankIsNamedWhenStartingByHand) {
  for (const std::string others :
       {"", "WORLD_SIZE=2 UNISONO_ADDRESS=@job", "WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500"}) {
    const Outcome outcome = shell("RANK=gold " + others + " several_worlds");
    EXPECT_NE(outcome.status, 0);
    EXPECT_THAT(outcome.output, HasSubstr("RANK=\"gold\": expected a whole number"));
  }
}

TEST(Launchers, JobThatOffersNoWayToMeetIsNotRunAsWorldsOfOne) {
  EXPECT_THAT(shell("SLURM_STEP_NUM_TASKS=4 several_worlds").output, HasSubstr("srun --mpi=pmix"));
}

}  // namespace
}  // namespace unisono::testing
