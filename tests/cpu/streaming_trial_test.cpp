#include "cpu/streaming_trial.h"

#include <gtest/gtest.h>

namespace unisono::impl {
namespace {

struct FillCosts {
  double cached;  // Seconds per byte.
  double streamed;
  size_t streamed_bytes = 1000;
  size_t interrupted_fill = StreamingTrial::kFillsPerTrial;
};

// Returns how many fills went past the cache, from the start of one trial to that of the next.
size_t streamed_fills(StreamingTrial& trial, const FillCosts& costs) {
  size_t count = 0;
  for (size_t fill = 0; fill < StreamingTrial::kFillsPerTrial; ++fill) {
    const bool streams = trial.streams();
    const size_t bytes = streams ? costs.streamed_bytes : 1000;
    const double slowdown = fill == costs.interrupted_fill ? 100 : 1;
    const Seconds time((streams ? costs.streamed : costs.cached) * static_cast<double>(bytes) * slowdown);
    if (trial.is_running()) trial.record(time, bytes);
    trial.count_fill();
    count += streams ? 1 : 0;
  }
  return count;
}

constexpr size_t kOnlyTheSamples = StreamingTrial::kSamples;
constexpr size_t kAllButTheSamples = StreamingTrial::kFillsPerTrial - StreamingTrial::kSamples;

TEST(StreamingTrial, FollowsTheFasterWayThoughBothHaveSlowedDown) {
  StreamingTrial trial;
  EXPECT_EQ(streamed_fills(trial, {.cached = 1, .streamed = 2}), kOnlyTheSamples);
  EXPECT_EQ(streamed_fills(trial, {.cached = 6, .streamed = 3}), kAllButTheSamples);
  EXPECT_EQ(streamed_fills(trial, {.cached = 7, .streamed = 8}), kOnlyTheSamples);
}

TEST(StreamingTrial, SmallGainDoesNotPayForTheReadersLoss) {
  StreamingTrial trial;
  EXPECT_EQ(streamed_fills(trial, {.cached = 3, .streamed = 2}), kOnlyTheSamples);
}

TEST(StreamingTrial, ShortFillsMustGainMore) {
  StreamingTrial trial(StreamingTrial::kLeastGainOfShortFills);
  EXPECT_EQ(streamed_fills(trial, {.cached = 5, .streamed = 2}), kOnlyTheSamples);
  EXPECT_EQ(streamed_fills(trial, {.cached = 10, .streamed = 2}), kAllButTheSamples);
}

TEST(StreamingTrial, OneInterruptedSampleDoesNotDecide) {
  StreamingTrial trial;
  for (size_t fill = 0; fill < 2 * StreamingTrial::kSamples; ++fill) {
    EXPECT_EQ(streamed_fills(trial, {.cached = 1, .streamed = 2, .interrupted_fill = fill}), kOnlyTheSamples);
    EXPECT_EQ(streamed_fills(trial, {.cached = 2, .streamed = 1, .interrupted_fill = fill}), kAllButTheSamples);
  }
}

TEST(StreamingTrial, ComparesFillsOfDifferentSizesByTheByte) {
  StreamingTrial trial;
  EXPECT_EQ(streamed_fills(trial, {.cached = 2, .streamed = 1, .streamed_bytes = 10'000}), kAllButTheSamples);
  EXPECT_EQ(streamed_fills(trial, {.cached = 1, .streamed = 2, .streamed_bytes = 100}), kOnlyTheSamples);
}

}  // namespace
}  // namespace unisono::impl
