// A listener may come to a caller's answer late: after a lost packet, or because its process was stopped. It lets the
// caller in all the same, so the caller must still be there.

#include <thread>

#include "bootstrap/client.h"
#include "support/job.h"
#include "transport/dialer.h"

namespace unisono::impl {
namespace {

constexpr Secret kJobSecret{1, 2};

// Sends the challenge to the first caller, and leaves the answer unread.
void challenge_first_caller(Listener& listener) {
  std::vector<pollfd> interests;
  listener.add_interests(interests);
  wait_for_any(interests, testing::kPatience);
  EXPECT_THAT(listener.admit(), ::testing::IsEmpty());
}

std::optional<Admitted> first_caller(Listener& listener) {
  for (const Stopwatch stopwatch; stopwatch.elapsed() < testing::kPatience; std::this_thread::sleep_for(1ms)) {
    if (std::vector<Admitted> admitted = listener.admit(); !admitted.empty()) return std::move(admitted.front());
  }
  return std::nullopt;
}

bool has_hung_up(Admitted& caller) {
  char byte = 0;
  caller.socket.receive(&byte, 1);
  return caller.socket.closed();
}

BootstrapClient meet_at(const Listener& listener, Seconds timeout) {
  return {1, 2, {.addresses = {listener.address()}, .secret = kJobSecret}, Patience(timeout), Log(LogLevel::off, 1)};
}

TEST(LateListener, FindsARankStillWaitingToMeet) {
  Listener listener(Address(kLoopback, 0), kJobSecret, 0);
  std::optional<Admitted> caller;
  std::jthread server([&] {
    challenge_first_caller(listener);
    std::this_thread::sleep_for(1500ms);  // Past the time that one address gets.
    caller = first_caller(listener);
  });
  const BootstrapClient client = meet_at(listener, 10s);
  server.join();
  EXPECT_TRUE(caller && !has_hung_up(*caller));
}

TEST(LateListener, ThatNeverComesIsATimeout) {
  Listener listener(Address(kLoopback, 0), kJobSecret, 0);
  const std::jthread server([&] { challenge_first_caller(listener); });
  EXPECT_THAT([&] { meet_at(listener, 1500ms); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("could not reach rank 0")));
}

TEST(LateListener, FindsAPeerStillWaitingToConnect) {
  Listener listener(Address(kLoopback, 0), kJobSecret, 0);
  Dialer dialer({listener.address()}, kJobSecret, {Purpose::data, 0, 1, 0});
  EXPECT_FALSE(dialer.advance());
  challenge_first_caller(listener);
  for (const Stopwatch stopwatch; stopwatch.elapsed() < Dialer::kTimeToChallenge + 200ms;
       std::this_thread::sleep_for(20ms))
    EXPECT_FALSE(dialer.advance());
  std::optional<Admitted> caller = first_caller(listener);
  EXPECT_TRUE(caller && !has_hung_up(*caller));
  pollfd interest = *dialer.interest();
  wait_for_any({&interest, 1}, testing::kPatience);
  EXPECT_TRUE(dialer.advance());
}

}  // namespace
}  // namespace unisono::impl
