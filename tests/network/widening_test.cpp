#include "runtime/widening.h"

#include <gtest/gtest.h>

namespace unisono::impl {
namespace {

// Returns the number of connections that is in use for most of a minute.
int usual_copies(double link_rate, double flow_rate, bool is_pressed = true, int busy_lines = 1) {
  Widening widening;
  Bond::Totals totals;
  std::map<int, int> samples;
  for (Seconds now = 100ms; now < 60s; now += 100ms) {
    const auto moved = uint64_t(std::min(link_rate, flow_rate * widening.copies()) / 10);
    totals.moved += moved;
    totals.pressed += is_pressed ? moved : 0;
    widening.sample(now, totals, busy_lines);
    ++samples[widening.copies()];
  }
  const auto usual = std::ranges::max_element(samples, {}, [](const auto& entry) { return entry.second; });
  EXPECT_GT(usual->second, 570);
  return usual->first;
}

TEST(Widening, AddsConnectionsOnlyWhileTheRateRises) {
  EXPECT_EQ(usual_copies(1e8, 1e8), 1);
  EXPECT_EQ(usual_copies(1e8, 1e8 / 4), 4);
  EXPECT_EQ(usual_copies(1e8, 1e8 / 7), 8);
  EXPECT_EQ(usual_copies(1e9, 1e7), Widening::kMostCopies);
}

TEST(Widening, CountsTheOtherBusyLinesOfTheProcess) {
  EXPECT_EQ(usual_copies(1e9, 1e7, true, 2), 8);
  EXPECT_EQ(usual_copies(1e9, 1e7, true, 3), 4);
  EXPECT_EQ(usual_copies(1e9, 1e7, true, 4), 1);
}

TEST(Widening, AddsNoneWhereTheNetworkKeepsUp) { EXPECT_EQ(usual_copies(1e8, 1e7, false), 1); }

}  // namespace
}  // namespace unisono::impl
