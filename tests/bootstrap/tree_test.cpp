// A parent's Listener hangs up on a slow child when strangers crowd it, and counts on the child to call again.

#include <future>

#include "bootstrap/tree.h"
#include "support/job.h"

namespace unisono::impl {
namespace {

Socket next_caller(const Socket& listener, Seconds patience) {
  pollfd interest = listener.interest();
  wait_for_any({&interest, 1}, patience);
  return listener.accept();
}

// The test plays the server and the parent of rank 2.
class Tree : public ::testing::Test {
 protected:
  static constexpr Secret kSecret{3, 4};
  static constexpr int kParent = 1;

  void send_child_to(const Address& parent, Seconds timeout) {
    const Socket door = Socket::listen(Address(kLoopback, 0));
    TreeNode child(Socket::connect(door.own_address()), {2, 3, kSecret, {}}, Patience(timeout));
    server_ = MessageStream(next_caller(door, testing::kPatience), kLongestUpward);
    TreePosition position{kParent};
    position.parent_doorway.contact = Contact({{"lo", kLoopback, kLoopback}}, parent.port());
    server_.send(pack(Downward::position, position));
    child_ = std::async(std::launch::async, [node = std::move(child)]() mutable { node.trade(""); });
  }

  // What the child says after its contribution.
  std::string report_after(const std::function<void()>& parent_step) {
    for (const Stopwatch stopwatch; stopwatch.elapsed() < testing::kPatience; std::this_thread::sleep_for(1ms)) {
      parent_step();
      const std::optional<std::string> message = server_.receive();
      if (message && !message->starts_with(pack(Upward::contribution))) return *message;
    }
    return {};
  }

 private:
  std::future<void> child_;  // It ends when the server or the parent hangs up.
  MessageStream server_{{}, 0};
};

TEST_F(Tree, CallsAgainAfterAHangUp) {
  Socket listener = Socket::listen(Address(kLoopback, 0));
  const Address address = listener.own_address();
  send_child_to(address, testing::kPatience);
  Socket first_call = next_caller(listener, testing::kPatience);
  ASSERT_TRUE(first_call);
  listener = {};
  Listener parent(address, kSecret, kParent);
  first_call = {};
  std::vector<Admitted> admitted;
  EXPECT_EQ(report_after([&] { std::ranges::move(parent.admit(), std::back_inserter(admitted)); }),
            pack(Upward::linked));
  EXPECT_EQ(admitted.size(), 1);
}

TEST_F(Tree, GivesUpOnAParentThatAlwaysHangsUp) {
  const Socket listener = Socket::listen(Address(kLoopback, 0));
  send_child_to(listener.own_address(), 1s);
  EXPECT_THAT(report_after([&] { std::ignore = listener.accept(); }), ::testing::HasSubstr("cannot connect to rank 1"));
}

TEST_F(Tree, SaysWhenNobodyListens) {
  const Address address = Socket::listen(Address(kLoopback, 0)).own_address();
  send_child_to(address, testing::kPatience);
  EXPECT_THAT(report_after([] {}), ::testing::HasSubstr(address.to_string() + ": Connection refused"));
}

}  // namespace
}  // namespace unisono::impl
