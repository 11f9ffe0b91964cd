// Joins the launcher's ranks three times, as a program with several libraries would.

#include <cstdio>
#include <unisono/unisono.hpp>

int main() try {
  unisono::Communicator first;
  const int count = unisono::Communicator().all_reduce(1, unisono::Op::sum);
  const int sum = unisono::Communicator().all_reduce(first.rank(), unisono::Op::sum);
  std::printf("rank %d of %d: %d\n", first.rank(), count, sum);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
