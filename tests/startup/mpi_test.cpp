#include "startup/common.h"

namespace unisono::testing {
namespace {

// Without MPI_LOCALNRANKS, Unisono takes the launcher for one that must not hear "init" twice, as Slurm is.
TEST(BesideMpi, WorksInEitherOrder) {
  if (shell("command -v mpiexec.mpich").status != 0) GTEST_SKIP() << "MPICH is not installed";
  Hosts::run(1, false, [](const Hosts& hosts) {
    hosts.enter(0);
    for (const char* prefix : {"", "env -u MPI_LOCALNRANKS"}) {
      for (const char* steps : {"iumf", "uimuf"}) {
        const Outcome outcome = shell(fmt::format(
            "UCX_TLS=self,posix mpiexec.mpich -iface lo -n 2 {} $(command -v with_mpich) {}", prefix, steps));
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        EXPECT_THAT(outcome.output, AllOf(HasSubstr("m=2"), HasSubstr("u=2"), Not(ContainsRegex("[mu]=1"))));
      }
    }
  });
}

}  // namespace
}  // namespace unisono::testing
