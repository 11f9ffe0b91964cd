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

class Tree : public ::testing::Test {
 protected:
  static constexpr Secret kSecret{3, 4};
  static constexpr int kParent = 1;

  std::future<void> link_to(const Address& parent) {
    const TreePosition position{kParent, {ip_of(parent.get()), parent.port()}};
    return std::async(std::launch::async, [this, position] { child_.link(position); });
  }

 private:
  Socket silent_server_ = Socket::listen(Address(kLoopback, 0));
  MessageStream server_{Socket::connect(silent_server_.own_address()), 0};
  BootstrapTree child_{server_, kSecret, 2, 3, Patience(testing::kPatience)};
};

TEST_F(Tree, CallsAgainAfterAHangUp) {
  Socket listener = Socket::listen(Address(kLoopback, 0));
  const Address address = listener.own_address();
  std::future<void> linked = link_to(address);
  Socket first_call = next_caller(listener, testing::kPatience);
  ASSERT_TRUE(first_call);
  listener = {};
  Listener parent(address, kSecret, kParent);
  first_call = {};
  size_t admitted = 0;
  while (linked.wait_for(1ms) != std::future_status::ready) admitted += parent.admit().size();
  EXPECT_NO_THROW(linked.get());
  EXPECT_EQ(admitted, 1);
}

TEST_F(Tree, GivesUpOnAParentThatAlwaysHangsUp) {
  const Socket listener = Socket::listen(Address(kLoopback, 0));
  std::future<void> linked = link_to(listener.own_address());
  while (linked.wait_for(0s) != std::future_status::ready) next_caller(listener, 1ms);
  EXPECT_THAT([&] { linked.get(); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("cannot connect to rank 1")));
}

TEST_F(Tree, SaysWhenNobodyListens) {
  const Address address = Socket::listen(Address(kLoopback, 0)).own_address();
  EXPECT_THAT([&] { link_to(address).get(); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("Connection refused")));
}

}  // namespace
}  // namespace unisono::impl
