// Uses MPI and Unisono's API in one program. The argument lists the steps: i for MPI_Init, m for a sum by MPI, u for a
// sum on a new communicator, f for MPI_Finalize.

#include <mpi.h>

#include <cstdio>
#include <string_view>
#include <unisono/unisono.hpp>

int main(int count, char** arguments) try {
  for (const char step : std::string_view(count > 1 ? arguments[1] : "")) {
    int sum = 1;
    if (step == 'i') MPI_Init(nullptr, nullptr);
    if (step == 'f') MPI_Finalize();
    if (step == 'm') MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (step == 'u') sum = unisono::Communicator().all_reduce(1, unisono::Op::sum);
    if (step == 'm' || step == 'u') std::printf("%c=%d\n", step, sum);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
