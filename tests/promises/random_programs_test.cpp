// Random legal programs give right results and never hang.
// Short by default. PROGRAM_ROUNDS=1000 gives a long form, and PROGRAM_SEED=N begins with the program that failed.
//
// Why no program can deadlock: each thread of a rank has communicators of its own, and shares only "world", on which it
// sends messages with a tag of its own. So threads never wait for each other. The threads with one index draw the same
// sequence of steps on all ranks, and each does its part of them in that order. It blocks only for the present step or
// an earlier one, so every rank reaches the earliest unfinished step, and that step finishes. Within a step, calls are
// made in one order on all ranks, or all at once in a group.

#include <list>
#include <map>
#include <numeric>

#include "promises/common.h"

namespace unisono::testing {
namespace {

constexpr int kStepsOfAProgram = 50;
constexpr size_t kMostCommunicators = 5;

// A communicator as all ranks know it, members or not.
struct Team {
  std::vector<int> members;  // Ranks of the world.
  Communicator comm = Communicator::adopt(nullptr);

  [[nodiscard]] int size() const { return int(members.size()); }
};

// A rank's part in a collective or a message. Parts with the same `queue` must be started in their order.
struct Part {
  CheckedCall call;
  int queue;
  bool may_block = true;
};

enum class Way { blocking, waited, polled, called_back, persistent };

// Calls that have been started together. It does not go before they are complete.
class Flight {
 public:
  Flight(std::vector<Part> parts, Way way, bool as_group) : parts_(std::move(parts)), way_(way) {
    unisono_request* handle = nullptr;
    unisono_options options{.size = sizeof options, .persistent = int{way == Way::persistent}};
    if (way != Way::blocking && way != Way::called_back) options.request = &handle;
    if (way == Way::called_back || way == Way::persistent) {
      options.callback = Completions::note;
      options.context = &completions_;
    }
    if (as_group) {
      check(unisono_group_begin());
      for (const Part& part : parts_) EXPECT_EQ(part.call.make(nullptr), UNISONO_OK) << unisono_last_error();
      check(unisono_group_end(&options));
    } else {
      check(parts_.front().call.make(&options));
    }
    request_.reset(handle);
    if (way == Way::called_back) ++callbacks_due_;
    if (way == Way::persistent) start();
  }
  Flight(const Flight&) = delete;
  Flight& operator=(const Flight&) = delete;
  ~Flight() { EXPECT_TRUE(completions_.reach(callbacks_due_)); }

  void start() {
    request_.start();
    ++callbacks_due_;
  }

  void finish() {
    if (way_ == Way::polled && !eventually([&] { return request_.test(); })) throw std::runtime_error("polling hangs");
    request_.wait();
    if (!completions_.reach(callbacks_due_)) throw std::runtime_error("a callback never came");
    if (completions_.status() != UNISONO_OK) throw std::runtime_error("a callback got a failure");
    EXPECT_EQ(completions_.count(), callbacks_due_);
    for (const Part& part : parts_) part.call.verify();
  }

 private:
  std::vector<Part> parts_;
  Way way_;
  Completions completions_;
  int callbacks_due_ = 0;
  Request request_;
};

CheckedCall prepare_send(Communicator& comm, size_t bytes, uint64_t seed, int peer, int tag) {
  const auto data = std::make_shared<std::vector<uint8_t>>(pattern(bytes, seed));
  return {[=, comm = comm.get()](const unisono_options* options) {
            return unisono_send(comm, data->data(), bytes, UNISONO_UINT8, peer, tag, options);
          },
          [=] { EXPECT_TRUE(*data == pattern(bytes, seed)) << "a send changed its " << bytes << " bytes"; }};
}

CheckedCall prepare_receive(Communicator& comm, size_t bytes, uint64_t seed, int peer, int tag) {
  const auto data = std::make_shared<std::vector<uint8_t>>(bytes);
  return {[=, comm = comm.get()](const unisono_options* options) {
            return unisono_receive(comm, data->data(), bytes, UNISONO_UINT8, peer, tag, options);
          },
          [=] {
            EXPECT_TRUE(*data == pattern(bytes, seed)) << bytes << " bytes from rank " << peer << " with tag " << tag;
            std::fill(data->begin(), data->end(), 0);
          }};
}

// One thread of one rank.
class Program {
 public:
  Program(Communicator& world, Communicator own, uint64_t seed, int thread)
      : world_(world), thread_(thread), common_(seed << 8 | thread), private_(common_() + world.rank()) {
    teams_.push_back({std::vector<int>(world.size()), std::move(own)});
    std::iota(teams_[0].members.begin(), teams_[0].members.end(), 0);
  }

  void run() {
    try {
      for (int step = 0; step < kStepsOfAProgram; ++step) take_step();
      finish_flights(0);
      for (Team& team : teams_) team.comm.close();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
      // The other ranks need not wait for their timeouts, and the calls in flight end before their buffers do.
      unisono_comm_abort(world_.get(), error.what());
      for (const Team& team : teams_) unisono_comm_abort(team.comm.get(), error.what());
    }
  }

 private:
  // What all ranks must agree on comes from `common_`, and what a rank may decide alone from `private_`.
  int agree(size_t choices) { return int(common_() % choices); }
  int decide(size_t choices) { return int(private_() % choices); }

  void take_step() {
    const int kind = agree(10);
    if (kind == 0) {
      teams_.size() < kMostCommunicators&& agree(4) != 0 ? derive() : destroy();
    } else if (kind == 1) {
      send_ahead();
    } else {
      make_calls();
    }
    finish_flights(decide(12));
  }

  void finish_flights(size_t to_leave) {
    while (flights_.size() > to_leave) {
      const auto flight = std::next(flights_.begin(), decide(flights_.size()));
      flight->finish();
      flights_.erase(flight);
    }
  }

  size_t draw_bytes(size_t most) {
    const std::array edges{size_t{0}, size_t{1}, kShort - 1, kShort, kShort + 1, kWindow, kWindow + 1};
    return std::min(most, agree(3) == 0 ? pick(edges, common_) : agree(1 + (most >> agree(12))));
  }

  void draw_collective(std::vector<Part>& parts, int team_index) {
    Team& team = teams_[team_index];
    const size_t most_bytes = agree(4) == 0 ? 512 * kKiB : 4 * kKiB;
    const Scenario scenario = draw_scenario(Kind(agree(kKindCount)), team.size(), most_bytes, common_);
    if (team.comm) parts.push_back({prepare_call(team.comm, scenario), 2 * team_index});
  }

  void draw_message(std::vector<Part>& parts) {
    const size_t index = agree(teams_.size() + 1);
    const bool on_world = index == teams_.size();
    Communicator& comm = on_world ? world_ : teams_[index].comm;
    const int size = on_world ? world_.size() : teams_[index].size();
    const int from = agree(size);
    const int to = agree(size);
    const int tag = on_world ? thread_ : agree(2);
    const size_t bytes = draw_bytes(512 * kKiB);
    const uint64_t seed = common_();
    const int queue = 2 * int(index) + 1;
    if (comm.rank() == from) parts.push_back({prepare_send(comm, bytes, seed, to, tag), queue, from != to});
    if (comm.rank() == to) parts.push_back({prepare_receive(comm, bytes, seed, from, tag), queue});
  }

  void shuffle_queues(std::vector<Part>& parts) {
    std::map<int, uint64_t> places;
    for (const Part& part : parts) places[part.queue] = private_();
    std::stable_sort(parts.begin(), parts.end(),
                     [&](const Part& a, const Part& b) { return places[a.queue] < places[b.queue]; });
  }

  void start_somehow(std::vector<Part> parts) {
    if (decide(3) == 0) {
      shuffle_queues(parts);
      flights_.emplace_back(std::move(parts), Way(decide(5)), true);
      return;
    }
    for (const Part& part : parts) {
      const Way way = part.may_block && decide(2) == 0 ? Way::blocking : Way(1 + decide(4));
      flights_.emplace_back(std::vector{part}, way, false);
    }
  }

  void make_calls() {
    std::vector<Part> parts;
    for (int calls = 1 + agree(6); calls > 0; --calls)
      agree(2) == 0 ? draw_message(parts) : draw_collective(parts, agree(teams_.size()));
    const int rounds = agree(5) == 0 ? 3 : 1;
    if (rounds == 1) return start_somehow(std::move(parts));
    // Some ranks start a persistent group again, while others make the calls anew.
    const bool persists = decide(2) == 0;
    std::optional<Flight> group;
    for (int round = 0; round < rounds; ++round) {
      if (persists) {
        group ? group->start() : void(group.emplace(parts, Way::persistent, true));
        group->finish();
      } else {
        start_somehow(parts);
        finish_flights(0);
      }
    }
  }

  // All send before anyone receives, which only the promise for short sends allows.
  void send_ahead() {
    const int index = agree(teams_.size());
    Team& team = teams_[index];
    std::vector<Part> sends;
    std::vector<Part> receives;
    for (int from = 0; from < team.size(); ++from) {
      const int to = agree(team.size());
      const size_t most = agree(2) == 0 ? kShort : 100;
      for (size_t room = kWindow, left = agree(200); left > 0 && room > 0; --left) {
        const size_t bytes = std::min(room, agree(2) == 0 ? most : draw_bytes(most));
        room -= std::max<size_t>(bytes, 1);
        const int tag = agree(3);
        const uint64_t seed = common_();
        if (team.comm.rank() == from) sends.push_back({prepare_send(team.comm, bytes, seed, to, tag), tag});
        if (team.comm.rank() == to) receives.push_back({prepare_receive(team.comm, bytes, seed, from, tag), tag});
      }
    }
    if (!team.comm) return;
    // After this, nothing on the communicator is unreceived.
    finish_flights(0);
    team.comm.barrier();
    for (const Part& send : sends) Flight({send}, Way::blocking, false).finish();
    team.comm.barrier();
    shuffle_queues(receives);
    for (const Part& receive : receives) Flight({receive}, Way::blocking, false).finish();
  }

  void derive() {
    Team& parent = teams_[agree(teams_.size())];
    std::vector<int> ranks(parent.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    const int way = agree(3);
    if (way != 0) std::shuffle(ranks.begin(), ranks.end(), common_);
    // A split puts the ranks before the cut into one team, and those after it into another or none.
    const int cut = way == 0 ? parent.size() : 1 + agree(parent.size());
    const bool rest_has_color = way == 1 && agree(2) == 0 && cut < parent.size();
    const int place = int(std::find(ranks.begin(), ranks.end(), parent.comm.rank()) - ranks.begin());
    const bool is_first = place < cut;
    Communicator made = Communicator::adopt(nullptr);
    if (parent.comm && way == 0) made = parent.comm.duplicate();
    const int other_color = rest_has_color ? 9 : kNoColor;
    if (parent.comm && way == 1) made = parent.comm.split(is_first ? 0 : other_color, place);
    if (parent.comm && way == 2 && (is_first || decide(2) == 0)) made = parent.comm.subset(std::span(ranks).first(cut));

    std::array<Team, 2> children;
    for (int i = 0; i < parent.size(); ++i) children[i < cut ? 0 : 1].members.push_back(parent.members[ranks[i]]);
    const int expected_rank = is_first ? place : place - cut;
    if (made.rank() != (parent.comm && (is_first || rest_has_color) ? expected_rank : -1))
      throw std::runtime_error("a new communicator has the wrong rank");
    children[is_first ? 0 : 1].comm = std::move(made);
    teams_.push_back(std::move(children[0]));
    if (rest_has_color) teams_.push_back(std::move(children[1]));
  }

  // A parent may go before its children.
  void destroy() {
    if (teams_.size() == 1) return;
    const auto team = teams_.begin() + agree(teams_.size());
    if (team->comm) finish_flights(0);
    team->comm.close();
    teams_.erase(team);
  }

  Communicator& world_;
  int thread_;
  Random common_;
  Random private_;
  std::vector<Team> teams_;
  std::list<Flight> flights_;
};

void run_program(Communicator& world, uint64_t seed) {
  const int threads = 1 + int(seed % 3);
  std::vector<Communicator> own;
  own.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) own.push_back(world.duplicate());
  in_threads(threads, [&](int thread) {
    SCOPED_TRACE(::testing::Message() << "PROGRAM_SEED=" << seed << ", rank " << world.rank() << ", thread " << thread);
    Program(world, std::move(own[thread]), seed, thread).run();
  });
}

void for_each_program(const std::function<void(int ranks, const RankBody& body)>& run) {
  const auto setting = [](const char* variable, int fallback) {
    const char* text = secure_getenv(variable);
    return text != nullptr ? std::stoi(text) : fallback;
  };
  const int first = setting("PROGRAM_SEED", 0);
  for (int seed = first; seed < first + setting("PROGRAM_ROUNDS", 4) && !::testing::Test::HasFailure(); ++seed) {
    // The trace is printed with a crash's exit status too.
    SCOPED_TRACE("PROGRAM_SEED=" + std::to_string(seed));
    run(std::array{3, 8, 4, 2, 5}[seed % 5], [&](Communicator& world) { run_program(world, seed); });
  }
}

UNISONO_ON_EVERY_TRANSPORT(RandomPrograms);

TEST_P(RandomPrograms, GiveRightResultsAndNeverHang) { for_each_program(run); }

TEST(RandomProgramsOfMixedRanks, GiveRightResultsAndNeverHang) {
  for_each_program([](int ranks, const RankBody& body) { run_processes(2, body, (ranks + 1) / 2); });
}

TEST(ThreadRandomPrograms, GiveRightResultsAndNeverHang) { for_each_program(run_threads); }

TEST(ThreadRandomPrograms, GiveRightResultsAndNeverHangOverTcp) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
  for_each_program(run_threads);
}

}  // namespace
}  // namespace unisono::testing
