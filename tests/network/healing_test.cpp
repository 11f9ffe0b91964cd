// Connections that break, links that are cut, and what a process may conclude from them.

#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "network/faults.h"
#include "runtime/context.h"

namespace unisono::testing {
namespace {

TEST(Healing, JobGoesOnWhileEveryConnectionIsResetAgainAndAgain) {
  for (const char* encrypt : {"off", "on"}) {
    const ScopedVariable encryption("UNISONO_ENCRYPT", encrypt);
    Hosts::run(3, false, [](const Hosts& hosts) {
      hosts.run_ranks({0, 1, 2, 2}, [](Communicator& world) {
        std::atomic<int> resets = 0;
        {
          const std::jthread troublemaker([&](const std::stop_token& stop) {
            for (; world.rank() == 1 && !stop.stop_requested() && resets < 100; std::this_thread::sleep_for(20ms))
              resets += reset_connections();
          });
          for (uint32_t round = 0; round < 5000 && world.broadcast(resets < 100, 1); ++round)
            expect_right_sum(world, round % 2 == 0 ? 3 : 300000, round);
        }
        EXPECT_GE(world.broadcast(resets.load(), 1), 100);
        world.barrier();
      });
    });
  }
}

TEST(Healing, CallFinishesOnceACutLinkIsBack) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 1}, [&](Communicator& world) {
      expect_right_sum(world, 1000);
      std::jthread mender;
      if (world.rank() == 0) {
        hosts.set_connected(1, false);
        mender = std::jthread([&] {
          std::this_thread::sleep_for(1500ms);
          hosts.set_connected(1, true);
        });
      }
      expect_right_sum(world, 3000000);
    });
  });
}

// A process's network with no communicator on it, which collects the notes that it gets.
class Node final : impl::Endpoint {
 public:
  explicit Node(impl::EndpointId id) : id_(id) {
    network.add_endpoint(id);
    context_->monitor.attach(id, *this);
  }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() override { context_->monitor.detach(id_); }

  // Sends the next number.
  void count_to(const std::shared_ptr<impl::Peer>& peer, impl::EndpointId to) {
    network.send_note(peer, {impl::NoteHeader::Kind::question, 0, 0, id_, to},
                      std::to_string(sent_++) + std::string(500, ' '));
  }

 private:
  void inspect() override { ++inspections; }
  void hear(const impl::NoteHeader& /*header*/, std::string_view text) override {
    EXPECT_EQ(std::stoi(std::string(text)), heard++);
  }
  void tick() override {}
  void end_with(const impl::Error& error) override { ADD_FAILURE() << error.what(); }

  impl::EndpointId id_;
  std::shared_ptr<impl::Context> context_ = impl::Context::of_this_thread();
  int sent_ = 0;

 public:
  impl::Network& network = context_->monitor.network_on(impl::list_interfaces({}), false, {});
  std::atomic<int> heard = 0;
  std::atomic<int> inspections = 0;
};

template <class Condition>
bool comes_true(const Condition& is_so) {
  for (int tries = 0; tries < 30000 && !is_so(); ++tries) std::this_thread::sleep_for(1ms);
  return is_so();
}

// A node on host 0 that watches one in another process on host 1, which sends back a number for each that it hears.
struct Watching {
  explicit Watching(const Hosts& hosts) {
    std::array<int, 2> cards{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, cards.data()), 0);
    const auto meet = [&](Node& node, int end) {
      impl::PeerCard card = node.network.card();
      EXPECT_EQ(write(cards[end], &card, sizeof card) + read(cards[end], &card, sizeof card), 2 * sizeof card);
      return node.network.meet(card);
    };
    other.emplace([&] {
      hosts.enter(1);
      Node echo(2);
      const std::shared_ptr<impl::Peer> watcher = meet(echo, 1);
      for (int turn = 0, answered = 0; turn < 100000; ++turn, std::this_thread::sleep_for(1ms)) {
        for (; answered < echo.heard; ++answered) echo.count_to(watcher, 1);
      }
    });
    hosts.enter(0);
    peer = meet(own.emplace(1), 0);
  }

  [[nodiscard]] impl::Network::Reach reach() const { return own->network.reach(*peer); }
  void connect() {
    own->network.watch(peer);
    ASSERT_TRUE(comes_true([&] { return reach().is_connected; }));
  }
  void expect_reachable_for(Seconds time) const {
    for (Seconds waited{}; waited < time; waited += 20ms, std::this_thread::sleep_for(20ms))
      ASSERT_EQ(reach().unreachable_for.count(), 0);
  }
  void expect_outage(const Hosts& hosts) {
    const int inspections = own->inspections;
    const auto cut = std::chrono::steady_clock::now();
    hosts.set_connected(1, false);
    ASSERT_TRUE(comes_true([&] { return reach().unreachable_for >= 1200ms; }));
    const Seconds reported = reach().unreachable_for;
    EXPECT_LT(reported, std::chrono::steady_clock::now() - cut + 300ms);
    EXPECT_EQ(reach().state, impl::Peer::State::open);
    EXPECT_GT(own->inspections, inspections);
    hosts.set_connected(1, true);
    EXPECT_TRUE(comes_true([&] { return reach().unreachable_for == 0s; }));
  }

  std::optional<Child> other;
  std::optional<Node> own;
  std::shared_ptr<impl::Peer> peer;
};

TEST(Reach, NotesArriveOnceAndInOrderThroughResets) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    Watching pair(hosts);
    pair.connect();
    int resets = 0;
    for (int note = 0; note < 2000; ++note) {
      pair.own->count_to(pair.peer, 2);
      if (note % 100 != 0) continue;
      resets += reset_connections();
      std::this_thread::sleep_for(5ms);
    }
    EXPECT_GT(resets, 0);
    EXPECT_TRUE(comes_true([&] { return pair.own->heard == 2000; }));
    EXPECT_EQ(pair.reach().state, impl::Peer::State::open);
  });
}

TEST(Reach, StoppedProcessIsReachableHoweverMuchItIsSentUntilItsLinkIsCut) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    Watching pair(hosts);
    pair.connect();
    kill(pair.other->pid(), SIGSTOP);
    for (int note = 0; note < 20000; ++note) pair.own->count_to(pair.peer, 2);
    pair.expect_reachable_for(1s);
    pair.expect_outage(hosts);
    pair.expect_reachable_for(500ms);
    kill(pair.other->pid(), SIGCONT);
    EXPECT_TRUE(comes_true([&] { return pair.own->heard == 20000; }));
  });
}

TEST(Reach, FirstDialThatGetsNoAnswerCountsToo) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    Watching pair(hosts);
    hosts.set_connected(1, false);
    pair.own->network.watch(pair.peer);
    EXPECT_TRUE(comes_true([&] { return pair.reach().unreachable_for >= 500ms; }));
    hosts.set_connected(1, true);
    EXPECT_TRUE(comes_true([&] { return pair.reach().is_connected && pair.reach().unreachable_for == 0s; }));
  });
}

TEST(Reach, KilledProcessIsClosedWhetherItsSocketEndsInOrderOrIsReset) {
  for (const bool leaves_notes_unread : {false, true}) {
    Hosts::run(2, false, [&](const Hosts& hosts) {
      Watching pair(hosts);
      pair.connect();
      if (leaves_notes_unread) {
        kill(pair.other->pid(), SIGSTOP);
        std::this_thread::sleep_for(50ms);
        pair.own->count_to(pair.peer, 2);
      }
      kill(pair.other->pid(), SIGKILL);
      EXPECT_TRUE(comes_true([&] { return pair.reach().state == impl::Peer::State::closed; }));
    });
  }
}

}  // namespace
}  // namespace unisono::testing
