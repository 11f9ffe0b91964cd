// Links over rings, and over a connection whose wire is narrow and cuts the stream anywhere.

#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "os/pages.h"
#include "transport/connection.h"
#include "transport/ring_link.h"

namespace unisono::impl {
namespace {

using Bytes = std::vector<std::byte>;

Bytes numbered(size_t length, size_t seed) {
  Bytes bytes(length);
  for (size_t index = 0; index < length; ++index) bytes[index] = std::byte((index + seed) % 251);
  return bytes;
}

class NarrowWire final : public Wire {
 public:
  static constexpr size_t kWidth = 100000;

  NarrowWire(std::deque<std::byte>& out, std::deque<std::byte>& in) : out_(out), in_(in) {}

  size_t send(std::span<const iovec> parts) override {
    const size_t room = std::min<size_t>(kWidth - out_.size(), random_() % 2 == 0 ? random_() % 40 : kWidth);
    size_t sent = 0;
    for (const iovec& part : parts) {
      const auto* const first = static_cast<const std::byte*>(part.iov_base);
      const size_t bytes = std::min(part.iov_len, room - sent);
      out_.insert(out_.end(), first, first + bytes);
      sent += bytes;
    }
    return sent;
  }
  size_t receive(std::byte* data, size_t capacity) override {
    const auto bytes = ptrdiff_t(std::min(capacity, in_.size()));
    std::copy_n(in_.begin(), bytes, data);
    in_.erase(in_.begin(), in_.begin() + bytes);
    return bytes;
  }
  size_t unacknowledged() override { return out_.size(); }
  bool is_backed_up() override { return !in_.empty(); }
  [[nodiscard]] std::string problem() const override { return ""; }

 private:
  std::deque<std::byte>& out_;
  std::deque<std::byte>& in_;
  std::minstd_rand random_{1};  // NOLINT(bugprone-random-generator-seed): the test is to repeat.
};

// Returns whether both were done within a bounded number of tests.
bool transfer(Link& from, Link& to, Bytes& sent, Bytes& received) {
  iovec part{sent.data(), sent.size()};
  from.post_send({&part, 1});
  to.post_receive(received);
  for (int tests = 0; tests < 10000; ++tests) {
    const bool is_sent = from.test_send() == Progress::done;
    if (to.test_receive() == Progress::done && is_sent) return true;
  }
  from.cancel();
  to.cancel();
  return false;
}

void expect_passes(Link& from, Link& to, size_t length) {
  Bytes sent = numbered(length, length);
  Bytes received(length);
  EXPECT_TRUE(transfer(from, to, sent, received));
  EXPECT_TRUE(received == sent) << length << " bytes";
}

class SharedConnection : public ::testing::Test, Connection::Owner {
 protected:
  SharedConnection() {
    for (size_t end = 0; end < 2; ++end) ends_[end]->attach(std::make_unique<NarrowWire>(pipes_[end], pipes_[1 - end]));
  }

  std::unique_ptr<Link> open(int end, EndpointId communicator) {
    return ends_[end]->open(
        {2 * communicator + end, 2 * communicator + 1 - end, end, 1 - end, {&doorbells_, 0, Lane::messages}});
  }
  void end_endpoint(int end, EndpointId communicator) {
    gone_ = 2 * communicator + end;
    ends_[end]->forget(gone_);
  }

 private:
  [[nodiscard]] bool has_endpoint(EndpointId endpoint) const override { return endpoint != gone_; }
  [[nodiscard]] std::optional<Error> obstacle() const override { return std::nullopt; }
  void wake_monitor() const override {}

  EndpointId gone_ = 0;
  Pages memory_ = allocate_pages(Doorbells::bytes_for(1));
  Doorbells doorbells_{memory_.get(), 1, {}};
  std::array<std::deque<std::byte>, 2> pipes_;
  std::array<std::shared_ptr<Connection>, 2> ends_{std::make_shared<Connection>(static_cast<Owner&>(*this)),
                                                   std::make_shared<Connection>(static_cast<Owner&>(*this))};
};

TEST_F(SharedConnection, LinkThatIsNotReadStopsAtItsCreditAndHoldsUpNoOther) {
  const auto ignored = open(0, 1);
  const auto from = open(0, 2);
  const auto to = open(1, 2);
  Bytes much = numbered(Connection::kCredit + 1, 0);
  iovec part{much.data(), much.size()};
  ignored->post_send({&part, 1});
  for (int round = 0; round < 300; ++round) {
    EXPECT_NE(ignored->test_send(), Progress::done);
    expect_passes(*from, *to, round * 97);
  }
  EXPECT_EQ(part.iov_len, 1);

  const auto late = open(1, 1);
  Bytes received(much.size());
  late->post_receive(received);
  for (int tests = 0; tests < 1000 && late->test_receive() != Progress::done; ++tests) ignored->test_send();
  EXPECT_TRUE(received == much);
}

TEST_F(SharedConnection, SendThatIsCancelledInMidFrameLeavesOnlyTrueDataAndLetsGoOfItsBuffer) {
  const auto cancelled = open(0, 1);
  const auto unaware = open(1, 1);
  Bytes data = numbered(Connection::kLongestFrame, 5);
  iovec part{data.data(), data.size()};
  cancelled->post_send({&part, 1});
  for (int tests = 0; tests < 20; ++tests) ASSERT_NE(cancelled->test_send(), Progress::done);
  cancelled->cancel();
  std::ranges::fill(data, std::byte{});

  expect_passes(*open(0, 2), *open(1, 2), 1000);
  Bytes received(data.size());
  unaware->post_receive(received);
  EXPECT_EQ(unaware->test_receive(), Progress::done);
  EXPECT_TRUE(received == numbered(data.size(), 5));
}

TEST_F(SharedConnection, FramesAndCreditForALinkThatHasGoneAreDropped) {
  auto early = open(0, 1);
  const auto other = open(1, 1);
  expect_passes(*early, *other, Connection::kCredit / 2);
  Bytes data(1000);
  iovec part{data.data(), data.size()};
  other->post_send({&part, 1});
  early.reset();
  for (int tests = 0; tests < 100 && other->test_send() != Progress::done;) ++tests;
  const auto from = open(1, 2);
  const auto to = open(0, 2);
  expect_passes(*from, *to, 1000);

  end_endpoint(0, 1);
  part = {data.data(), data.size()};
  other->post_send({&part, 1});
  EXPECT_NE(other->test_send(), Progress::stuck);
  expect_passes(*from, *to, 2 * Connection::kCredit);
  EXPECT_FALSE(to->problem());
}

TEST(Rings, ShortTransfersStayOnOnePageAndLongOnesMixWithThem) {
  const Pages bells = allocate_pages(Doorbells::bytes_for(2));
  const Doorbells doorbells(bells.get(), 2, {});
  const Pages memory = allocate_pages(Rings::bytes_for(2));
  const auto from = Rings(memory.get(), 2, 0, doorbells).open(1, Lane::collectives);
  const auto to = Rings(memory.get(), 2, 1, doorbells).open(0, Lane::collectives);
  for (size_t round = 0; round < 2000; ++round) expect_passes(*from, *to, 1 + round % 700);
  const std::span all(memory.get(), Rings::bytes_for(2));
  EXPECT_LE(std::ranges::count_if(all, [](std::byte byte) { return byte != std::byte{}; }), 4 * kKiB);
  for (size_t round = 0; round < 400; ++round) expect_passes(*from, *to, round % 7 == 0 ? round * 2003 : 3700 + round);
}

// Each end sends and receives at its own pace, so slots pile up at either, run out, and mix with the ring's own frames.
TEST(Rings, BothDirectionsStayWholeWhileSlotsChangeHands) {
  for (const auto& [ranks, other] : {std::pair{2, 1}, {2, 0}, {16, 5}, {64, 63}}) {
    const Pages bells = allocate_pages(Doorbells::bytes_for(ranks));
    const Doorbells doorbells(bells.get(), ranks, {});
    const Pages memory = allocate_pages(Rings::bytes_for(ranks));
    struct End {
      std::shared_ptr<Link> link;
      std::deque<Bytes> coming;
    };
    const auto open = [&, ranks = ranks](int own, int peer) {
      return Rings(memory.get(), ranks, own, doorbells).open(peer, Lane::messages);
    };
    std::array<End, 2> ends{{{open(0, other), {}}}};
    ends[1].link = other != 0 ? open(other, 0) : ends[0].link;
    std::mt19937 random(ranks + other);
    size_t passed = 0;
    for (size_t step = 0; step < 4000; ++step) {
      const size_t own = other != 0 ? random() % 2 : 0;
      End& end = ends.at(own);
      if (random() % 8 < (step / 250 % 2 == own ? 6U : 2U)) {
        Bytes bytes = numbered(1 + random() % (size_t{64} << random() % 10), step);
        std::array parts{iovec{bytes.data(), bytes.size()}};
        if (end.link->send_at_once(parts)) ends.at(other != 0 ? 1 - own : 0).coming.push_back(std::move(bytes));
      } else if (!end.coming.empty()) {
        Bytes bytes(end.coming.front().size());
        end.link->post_receive(bytes);
        ASSERT_EQ(end.link->test_receive(), Progress::done) << step;
        ASSERT_TRUE(bytes == end.coming.front()) << step;
        end.coming.pop_front();
        passed += bytes.size();
      }
    }
    EXPECT_GT(passed, kMiB) << ranks;
  }
}

TEST(Rings, AnExchangeKeepsToOneSlot) {
  const Pages bells = allocate_pages(Doorbells::bytes_for(2));
  const Doorbells doorbells(bells.get(), 2, {});
  const Pages memory = allocate_pages(Rings::bytes_for(2));
  const auto first = Rings(memory.get(), 2, 0, doorbells).open(1, Lane::messages);
  const auto second = Rings(memory.get(), 2, 1, doorbells).open(0, Lane::messages);
  const auto bytes_in_use_after = [&](size_t rounds) {
    for (size_t round = 0; round < rounds; ++round)
      expect_passes(*first, *second, 1000), expect_passes(*second, *first, 1000);
    return std::ranges::count_if(std::span(memory.get(), Rings::bytes_for(2)),
                                 [](std::byte byte) { return byte != std::byte{}; });
  };
  const ptrdiff_t in_rings = bytes_in_use_after(60);
  EXPECT_LE(in_rings, 8 * kKiB);
  EXPECT_THAT(bytes_in_use_after(2000) - in_rings, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(2000)));
}

}  // namespace
}  // namespace unisono::impl
