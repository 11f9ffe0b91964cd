#pragma once

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <numeric>

#include "support/hosts.h"

namespace unisono::testing {

// Resets every TCP connection of this process, and returns their number.
inline int reset_connections() {
  int count = 0;
  for (int descriptor = 0; descriptor < 256; ++descriptor) {
    tcp_info info{};
    socklen_t length = sizeof info;
    if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &length) != 0 || info.tcpi_state != TCP_ESTABLISHED)
      continue;
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    count += int(connect(descriptor, &nowhere, sizeof nowhere) == 0);
  }
  return count;
}

// No two elements are alike, nor two rounds, so bytes that are lost or doubled show.
inline void expect_right_sum(Communicator& world, size_t count, uint32_t round = 0) {
  std::vector<uint32_t> data(count);
  std::iota(data.begin(), data.end(), round + world.rank());
  world.all_reduce(data, Op::sum);
  const auto ranks = uint32_t(world.size());
  size_t wrong = 0;
  for (size_t index = 0; index < count; ++index)
    wrong += size_t(data[index] != ranks * uint32_t(index + round) + ranks * (ranks - 1) / 2);
  EXPECT_EQ(wrong, 0) << "round " << round;
}

}  // namespace unisono::testing
