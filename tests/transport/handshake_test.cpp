// A listener may come to a caller's answer late: after a lost packet, or because its process was stopped. It lets the
// caller in all the same, so the caller must still be there.

#include <thread>

#include "control/meeting.h"
#include "support/job.h"
#include "transport/switchboard.h"

namespace unisono::impl {
namespace {

constexpr Secret kJobSecret{1, 2};

// Sends the challenge to the first caller, and leaves the answer unread.
void challenge_first_caller(Gate& gate) {
  std::vector<pollfd> interests;
  gate.add_interests(interests);
  wait_for_any(interests, testing::kPatience);
  EXPECT_THAT(gate.admit(), ::testing::IsEmpty());
}

std::optional<Guest> first_guest(Gate& gate) {
  for (const Stopwatch stopwatch; stopwatch.elapsed() < testing::kPatience; std::this_thread::sleep_for(1ms)) {
    if (std::vector<Guest> guests = gate.admit(); !guests.empty()) return std::move(guests.front());
  }
  return std::nullopt;
}

bool has_hung_up(Guest& guest) {
  char byte = 0;
  guest.socket.receive(&byte, 1);
  return guest.socket.closed();
}

Meeting meet_at(const Gate& gate, Seconds timeout) {
  return {1, 2, {.addresses = {gate.address()}, .secret = kJobSecret}, timeout, Log(LogLevel::off, 1)};
}

TEST(LateListener, FindsARankStillWaitingToMeet) {
  Gate gate(Address(kLoopback, 0), kJobSecret, 0);
  std::optional<Guest> guest;
  std::jthread listener([&] {
    challenge_first_caller(gate);
    std::this_thread::sleep_for(1500ms);  // Past the time that one address gets.
    guest = first_guest(gate);
  });
  const Meeting meeting = meet_at(gate, 10s);
  listener.join();
  EXPECT_TRUE(guest && !has_hung_up(*guest));
}

TEST(LateListener, ThatNeverComesIsATimeout) {
  Gate gate(Address(kLoopback, 0), kJobSecret, 0);
  const std::jthread listener([&] { challenge_first_caller(gate); });
  EXPECT_THAT([&] { meet_at(gate, 1500ms); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("could not reach rank 0")));
}

TEST(LateListener, FindsAPeerStillWaitingToConnect) {
  Gate gate(Address(kLoopback, 0), kJobSecret, 0);
  Switchboard peer(Address(kLoopback, 0), kJobSecret, 1, 2);
  peer.set_directory([&](int /*rank*/) { return std::vector{gate.address()}; });
  peer.dial(0, Purpose::messages);
  peer.serve({}, 0s);
  challenge_first_caller(gate);
  for (const Stopwatch stopwatch; stopwatch.elapsed() < Switchboard::kTimeToChallenge + 200ms;) peer.serve({}, 20ms);
  std::optional<Guest> guest = first_guest(gate);
  EXPECT_TRUE(guest && !has_hung_up(*guest));
  peer.serve({}, 1s);
  EXPECT_TRUE(peer.take(0, Lane::messages));
}

}  // namespace
}  // namespace unisono::impl
