#include <cstdio>
#include <unisono/unisono.hpp>
#include <vector>

int main() {
  unisono::Communicator world;
  std::vector<float> gradients(1024, float(world.rank() + 1));
  world.all_reduce(gradients, unisono::Op::sum);
  std::printf("rank %d: the sum is %g\n", world.rank(), gradients[0]);
}
