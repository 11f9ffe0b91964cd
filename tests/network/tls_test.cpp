#include <gmock/gmock.h>

#include "network/relay.h"
#include "transport/handshake.h"

namespace unisono::impl {
namespace {

using ::testing::HasSubstr;

// What became of a caller, and whether the listener let it in.
struct Visit {
  Connector::State state = Connector::State::pending;
  std::string problem;
  bool is_admitted = false;
};

Visit visit(bool listener_encrypts, bool caller_encrypts, const Secret& callers_secret) {
  Listener listener(Address(kLoopback, 0), {1, 2}, 0, {.encrypt = listener_encrypts});
  Connector connector(listener.address(), callers_secret, {}, {.encrypt = caller_encrypts});
  Visit result;
  EXPECT_TRUE(eventually([&] {
    result.is_admitted |= !listener.admit().empty();
    return (result.state = connector.advance()) != Connector::State::pending;
  }));
  result.problem = connector.problem();
  return result;
}

TEST(Tls, OnlyAHolderOfTheSecretGetsIn) {
  EXPECT_EQ(visit(true, true, {1, 2}).state, Connector::State::connected);
  const Visit stranger = visit(true, true, {1, 3});
  EXPECT_EQ(stranger.state, Connector::State::refused);
  EXPECT_THAT(stranger.problem, HasSubstr("UNISONO_TOKEN differs"));
  EXPECT_FALSE(stranger.is_admitted);
}

TEST(Tls, NeitherEndFallsBackToPlainText) {
  for (const bool listener_encrypts : {false, true}) {
    const Visit odd = visit(listener_encrypts, !listener_encrypts, {1, 2});
    EXPECT_EQ(odd.state, Connector::State::refused);
    EXPECT_THAT(odd.problem, HasSubstr("UNISONO_ENCRYPT must be the same"));
    EXPECT_FALSE(odd.is_admitted);
  }
}

// Returns all that the caller has sent in order to deliver `message`.
std::string converse(Relay& relay, std::string_view message) {
  relay.ends[0].encrypt(Tls::Role::caller, {1, 2});
  relay.ends[1].encrypt(Tls::Role::listener, {1, 2});
  std::string recording;
  std::string room(message.size(), '\0');
  size_t sent = 0;
  EXPECT_TRUE(eventually([&] {
    sent += relay.ends[0].send(message.substr(sent));
    relay.collect(0);
    recording += relay.held[0];
    relay.deliver(0);
    relay.collect(1);
    relay.deliver(1);
    return relay.ends[1].receive(room.data(), room.size()) != 0;
  }));
  EXPECT_EQ(room, message);
  return recording;
}

TEST(Tls, RecordThatComesTwiceEndsTheConnection) {
  constexpr std::string_view kMessage = "add one";
  constexpr size_t kRecordOverhead = 22;
  Relay relay;
  const std::string recording = converse(relay, kMessage);
  EXPECT_THAT(recording, ::testing::Not(HasSubstr(std::string(kMessage))));
  relay.held[0] = recording.substr(recording.size() - kMessage.size() - kRecordOverhead);
  ASSERT_EQ(relay.held[0].substr(0, 3), "\x17\x03\x03");
  relay.deliver(0);
  char byte = 0;
  EXPECT_TRUE(eventually([&] { return relay.ends[1].receive(&byte, 1) != 0 || relay.ends[1].closed(); }));
  EXPECT_EQ(relay.ends[1].error(), Tls::kTampered);
}

TEST(Tls, RecordedConnectionCannotBePlayedAgain) {
  Relay first;
  Relay second;
  second.held[0] = converse(first, "add one");
  second.deliver(0);
  second.ends[1].encrypt(Tls::Role::listener, {1, 2});
  char byte = 0;
  EXPECT_TRUE(eventually([&] { return second.ends[1].receive(&byte, 1) != 0 || second.ends[1].closed(); }));
  EXPECT_FALSE(second.ends[1].is_encrypted());
}

}  // namespace
}  // namespace unisono::impl
