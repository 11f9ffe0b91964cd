// What a rank costs while it waits for the network, and how soon it is awake. Both hosts must share a clock.
//
//   bench/on_hosts 2 any build/bin/waiting
//
// It takes turns with a blocking read of a bare TCP socket, which is what the machine needs to wake anybody.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <system_error>
#include <thread>
#include <unisono/unisono.hpp>
#include <vector>

namespace {

using namespace std::chrono_literals;

double microseconds() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// From the late rank's entering the call to the waiting one's return.
double delay_after(unisono::Communicator& world, std::chrono::milliseconds pause) {
  if (world.rank() == 1) std::this_thread::sleep_for(pause);
  const double entered = world.all_reduce(world.rank() == 1 ? microseconds() : 0.0, unisono::Op::max);
  return microseconds() - entered;
}

void require(bool holds) {
  if (!holds) throw std::system_error(errno, std::generic_category(), "the bare socket");
}

int connect_bare_socket(unisono::Communicator& world) {
  const sockaddr_in first_host{AF_INET, htons(29501), {inet_addr("10.77.0.1")}};
  const auto* const address = reinterpret_cast<const sockaddr*>(&first_host);
  const int own = socket(AF_INET, SOCK_STREAM, 0);
  const int yes = 1;
  require(setsockopt(own, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) == 0);
  if (world.rank() == 0) require(bind(own, address, sizeof first_host) == 0 && listen(own, 1) == 0);
  world.barrier();
  if (world.rank() == 0) return accept(own, nullptr, nullptr);
  require(connect(own, address, sizeof first_host) == 0);
  return own;
}

double bare_delay_after(int rank, int socket, std::chrono::milliseconds pause) {
  if (rank == 1) std::this_thread::sleep_for(pause);
  double entered = microseconds();
  require((rank == 1 ? write(socket, &entered, sizeof entered) : read(socket, &entered, sizeof entered)) > 0);
  return microseconds() - entered;
}

void measure() {
  unisono::Communicator world;
  const int socket = connect_bare_socket(world);
  world.barrier();
  const std::clock_t before = std::clock();
  delay_after(world, 10s);
  const double share = double(std::clock() - before) / CLOCKS_PER_SEC / 10;
  std::vector<double> delays(101);
  std::vector<double> bare(delays.size());
  for (size_t round = 0; round < delays.size(); ++round) {
    delays[round] = delay_after(world, 30ms + round % 17 * 1ms);
    bare[round] = bare_delay_after(world.rank(), socket, 30ms + round % 17 * 1ms);
  }
  std::ranges::sort(delays);
  std::ranges::sort(bare);
  if (world.rank() != 0) return;
  std::printf("waiting: %.2f%% of a core; awake after %.0f us (median), %.0f us (9 in 10); a bare socket: %.0f, %.0f\n",
              100 * share, delays[50], delays[90], bare[50], bare[90]);
}

}  // namespace

int main() try { measure(); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
