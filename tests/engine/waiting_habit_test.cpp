#include "engine/waiting_habit.h"

#include <gtest/gtest.h>

#include <thread>

namespace unisono::impl {
namespace {

class Habit : public ::testing::Test {
 protected:
  void start(const void* concern) {
    habit_.enter(concern);
    habit_.count_start();
    habit_.leave();
  }
  void wait(const void* concern) {
    habit_.enter(concern);
    habit_.count_end();
    habit_.leave();
  }
  // An interrupt may spoil some rounds.
  bool learns(const std::function<void()>& round) {
    for (int rounds = 0; rounds < 1000 && !habit_.is_prompt(); ++rounds) round();
    return habit_.is_prompt();
  }

  WaitingHabit habit_;
  int one_ = 0;
  int other_ = 0;
};

TEST_F(Habit, CallsThatAreAwaitedAtOnceAreLearntAndOneThatIsLeftAloneUndoesIt) {
  EXPECT_TRUE(learns([&] { start(&one_), start(&one_), wait(&one_), wait(&one_); }));
  start(&one_);
  std::this_thread::sleep_for(1ms);
  wait(&one_);
  EXPECT_FALSE(habit_.is_prompt());
}

TEST_F(Habit, CallThatIsOpenWhileAnotherCommunicatorIsAwaitedIsLeftAlone) {
  EXPECT_FALSE(learns([&] { start(&one_), start(&other_), wait(&one_), wait(&other_); }));
  EXPECT_TRUE(learns([&] { start(&one_), wait(&one_), start(&other_), wait(&other_); }));
}

TEST_F(Habit, CallThatStaysOpenForGoodIsForgotten) {
  start(&one_);
  std::this_thread::sleep_for(1ms);
  EXPECT_TRUE(learns([&] { start(&one_), wait(&one_); }));
}

}  // namespace
}  // namespace unisono::impl
