// Ways to watch processes that do not go through the library.
#pragma once

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "support/conformance.h"
#include "support/networks.h"
#include "support/steps.h"

namespace unisono::testing {

using ::testing::AnyOf;
using ::testing::Each;
using ::testing::ElementsAre;

// Tells "at once" from "at the timeout", even on a loaded machine.
inline constexpr Seconds kAtOnce = kPatience / 4;
inline constexpr size_t kShort = 16 * kKiB;
inline constexpr size_t kWindow = 64 * kKiB;
inline constexpr std::array kShmAndTcp{"shm", "tcp"};

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return Seconds(std::chrono::steady_clock::now() - start_).count(); }
  [[nodiscard]] bool within(Seconds limit) const { return seconds() < limit.count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

inline Error prompt_error_of(const std::function<void()>& action) {
  const Stopwatch watch;
  Error error = error_of(action);
  EXPECT_LT(watch.seconds(), kAtOnce.count()) << error.what();
  return error;
}

// The failure that has reached `comm`, or soon will.
inline Error failure_of(const Communicator& comm) {
  eventually([&] { return unisono_comm_check(comm.get()) != UNISONO_OK; }, kAtOnce);
  return error_of([&] { comm.check(); });
}

// The processes of a test's ranks.
class Processes {
 public:
  void enrol(int rank) const { pids_->at(rank) = getpid(); }

  void signal(int rank, int number) const { EXPECT_EQ(kill(pid(rank), number), 0); }
  void stop(int rank) const {
    signal(rank, SIGSTOP);
    EXPECT_TRUE(eventually([&] { return state(rank) == 'T'; }));
  }
  [[nodiscard]] bool exits(int rank) const {
    return eventually([&] { return state(rank) == 'Z'; });
  }

 private:
  [[nodiscard]] pid_t pid(int rank) const {
    if (!eventually([&] { return pids_->at(rank) != 0; })) throw std::runtime_error("a rank never started");
    return pids_->at(rank);
  }

  // A process that has been reaped counts as a zombie.
  [[nodiscard]] char state(int rank) const {
    std::ifstream file("/proc/" + std::to_string(pid(rank)) + "/stat");
    std::string line;
    return std::getline(file, line) ? line.at(line.rfind(')') + 2) : 'Z';
  }

  using Pids = std::array<std::atomic<pid_t>, 8>;
  std::shared_ptr<Pids> pids_ = across_processes<Pids>();
};

inline auto all_succeed_but(int killed) {
  return [=](const std::vector<int>& statuses) {
    std::vector<int> expected(statuses.size());
    expected[killed] = 128 + SIGKILL;
    EXPECT_EQ(statuses, expected);
  };
}

// Bytes that differ from place to place and from seed to seed.
inline std::vector<uint8_t> pattern(size_t bytes, uint64_t seed) {
  std::vector<uint8_t> data(bytes);
  constexpr size_t kPeriod = 251;
  for (size_t i = 0; i < std::min(bytes, kPeriod); ++i) data[i] = ((seed + 1) * 0x9e3779b97f4a7c15 * (i + 1)) >> 56;
  for (size_t done = kPeriod; done < bytes; done *= 2)
    std::memcpy(&data[done], data.data(), std::min(done, bytes - done));
  return data;
}

inline void receive_pattern(Communicator& comm, size_t bytes, uint64_t seed, int peer, int tag = 0) {
  std::vector<uint8_t> data(bytes);
  comm.receive(data, peer, tag);
  if (data != pattern(bytes, seed)) throw std::runtime_error("wrong data in message " + std::to_string(seed));
}

// Collectives of every kind, and messages round the ring.
inline void expect_working(Communicator& comm, uint64_t seed = 0) {
  expect_random_calls_conform(comm, kKindCount, 256 * kKiB, seed);
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  for (const size_t bytes : {size_t{5}, kShort, kMiB}) {
    const std::vector<uint8_t> sent = pattern(bytes, seed + comm.rank());
    Request send;
    comm.send(sent, (comm.rank() + 1) % comm.size(), 0, {.request = &send});
    receive_pattern(comm, bytes, seed + previous, previous);
    send.wait();
  }
}

// The C++ header has no idle function.
inline unisono_comm_options options_with_idle(unisono_idle_function idle, void* context) {
  return {.size = sizeof(unisono_comm_options), .timeout = kPatience.count(), .idle = idle, .idle_context = context};
}

inline Communicator create_with(const unisono_comm_options& options) {
  unisono_comm* comm = nullptr;
  check(unisono_comm_create(&options, &comm));
  return Communicator::adopt(comm);
}

inline std::vector<Communicator> create_all_with(int count, const unisono_comm_options& options) {
  std::vector<unisono_comm*> handles(count);
  check(unisono_comm_create_all(count, &options, handles.data()));
  std::vector<Communicator> ranks;
  std::transform(handles.begin(), handles.end(), std::back_inserter(ranks), Communicator::adopt);
  return ranks;
}

inline std::vector<Communicator> local_ranks(int count, Seconds timeout = kPatience) {
  // Set-up itself must not run into a short timeout on a loaded machine.
  std::vector<Communicator> ranks = Communicator::create_all(count, {.timeout = kPatience});
  if (timeout != kPatience)
    in_threads(count, [&](int rank) { ranks[rank] = ranks[rank].duplicate({.timeout = timeout}); });
  return ranks;
}

// Makes this process a rank that is started by hand, and meets the others on a local socket.
inline void start_by_hand(const std::string& socket, int rank, int ranks) {
  set_variable("RANK", std::to_string(rank));
  set_variable("WORLD_SIZE", std::to_string(ranks));
  set_variable("UNISONO_ADDRESS", socket);
}

inline std::string unused_socket() {
  static int made = 0;
  return "@promises-" + std::to_string(getpid()) + '-' + std::to_string(made++);
}

// What a callback was told. It must outlive the call.
class Completions {
 public:
  static void note(unisono_status status, void* context) {
    auto* const self = static_cast<Completions*>(context);
    self->status_ = status;
    ++self->count_;
  }

  [[nodiscard]] Options options(Request* request = nullptr) {
    return {.request = request, .callback = note, .context = this};
  }
  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] unisono_status status() const { return status_; }
  [[nodiscard]] bool reach(int wanted, Seconds limit = kPatience) const {
    return eventually([&] { return count_ >= wanted; }, limit);
  }

 private:
  std::atomic<int> count_ = 0;
  std::atomic<unisono_status> status_ = UNISONO_OK;
};

inline size_t resident_bytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

struct NamedCall {
  const char* name;
  std::function<void(Communicator& comm)> make;
};

inline std::vector<NamedCall> ways_to_derive() {
  return {{"split", [](Communicator& comm) { comm.split(0, -comm.rank(), {.name = "part"}).barrier(); }},
          {"duplicate", [](Communicator& comm) { comm.duplicate({.name = "part"}).barrier(); }},
          {"subset", [](Communicator& comm) {
             std::vector<int> all(comm.size());
             for (int rank = 0; rank < comm.size(); ++rank) all[rank] = rank;
             comm.subset(all, {.name = "part"}).barrier();
           }}};
}

}  // namespace unisono::testing
