// Times a put with a signal, of MPI or of Unisono, with one and the same loop.
//
//   unisono run -n 2 put_signal 8 1048576
//   mpirun -n 2 put_signal_mpi 8 1048576
//
// Two ranks take turns: wait for the other's signal, read every cache line that came, write every one that goes, put,
// signal. Prints "memory bytes microseconds": the time is one way, and the median of nine rounds. The memory is the
// library's (unisono_alloc, MPI_Win_allocate) or ordinary.
//
// MPI has no signal. Its quickest stand-in is used: one passive epoch, and a second put to a word that the target
// polls.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef YARDSTICK_MPI
#include <mpi.h>
#else
#include <unisono/unisono.hpp>
#endif

namespace {

constexpr size_t kWordsPerLine = 8;

#ifdef YARDSTICK_MPI
struct Job {
  Job() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { MPI_Finalize(); }

  int rank = 0;
};

class Mailbox {
 public:
  Mailbox(const Job& job, size_t words, bool is_ordinary) : peer_(1 - job.rank), flag_(words + 2 * kWordsPerLine) {
    const auto bytes = MPI_Aint((flag_ + 1) * sizeof(uint64_t));
    if (is_ordinary) {
      ordinary_.resize(flag_ + 1);
      memory = ordinary_.data();
      MPI_Win_create(memory, bytes, sizeof(uint64_t), MPI_INFO_NULL, MPI_COMM_WORLD, &window_);
    } else {
      MPI_Win_allocate(bytes, sizeof(uint64_t), MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window_);
    }
    memory[flag_] = 0;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window_);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() {
    MPI_Win_unlock_all(window_);
    MPI_Win_free(&window_);
  }

  void put_and_signal(std::span<const uint64_t> data) {
    put(data, 0);
    put({&++sent_, 1}, flag_);
  }

  void wait() {
    ++taken_;
    // Some of MPI's ways need the target to call the library, and MPI_Win_sync does not advance them.
    for (int polls = 1, found = 0; *static_cast<volatile uint64_t*>(memory + flag_) < taken_; ++polls) {
      if (polls % 4096 == 0) MPI_Iprobe(peer_, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
    MPI_Win_sync(window_);
  }

  uint64_t* memory = nullptr;

 private:
  void put(std::span<const uint64_t> data, size_t offset) {
    const int count = int(data.size());
    MPI_Put(data.data(), count, MPI_UINT64_T, peer_, MPI_Aint(offset), count, MPI_UINT64_T, window_);
    MPI_Win_flush(peer_, window_);
  }

  int peer_;
  size_t flag_;
  std::vector<uint64_t> ordinary_;
  MPI_Win window_ = MPI_WIN_NULL;
  uint64_t sent_ = 0;
  uint64_t taken_ = 0;
};
#else
struct Job {
  unisono::Communicator world;
  int rank = world.rank();
};

class Mailbox {
  int peer_;
  std::vector<uint64_t> ordinary_;
  std::vector<uint64_t, unisono::Allocator<uint64_t> > shared_;

 public:
  Mailbox(Job& job, size_t words, bool is_ordinary)
      : peer_(1 - job.rank),
        ordinary_(is_ordinary ? words : 0),
        shared_(is_ordinary ? 0 : words),
        memory(is_ordinary ? ordinary_.data() : shared_.data()),
        window_(job.world.window(std::span(memory, words))) {}

  void put_and_signal(std::span<const uint64_t> data) {
    window_.put(data, peer_);
    window_.signal(peer_);
  }
  void wait() { window_.wait(peer_); }

  uint64_t* memory;

 private:
  unisono::Window<uint64_t> window_;
};
#endif

double microseconds_one_way(Job& job, size_t bytes, bool is_ordinary) {
  std::vector<uint64_t> data((bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  Mailbox mailbox(job, data.size(), is_ordinary);
  const size_t trips = std::clamp<size_t>((size_t{64} << 20) / (bytes + 1), 10, is_ordinary ? 5000 : 30000);
  uint64_t turn = 0;
  const auto take = [&] {
    mailbox.wait();
    for (size_t word = 0; word < data.size(); word += kWordsPerLine) {
      if (mailbox.memory[word] != turn) throw std::runtime_error("a signal came before its put");
    }
  };
  std::array<double, 10> rounds{};
  for (double& round : rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (size_t trip = 0; trip < trips; ++trip) {
      ++turn;
      if (job.rank == 1) take();
      for (size_t word = 0; word < data.size(); word += kWordsPerLine) data[word] = turn;
      mailbox.put_and_signal(data);
      if (job.rank == 0) take();
    }
    round = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(rounds.begin() + 1, rounds.end());  // The first only warms up.
  return rounds[5] / double(2 * trips);
}

}  // namespace

int main(int count, char** arguments) try {
  Job job;
  if (job.rank > 1) throw std::runtime_error("it takes two ranks");
  for (const bool is_ordinary : {false, true}) {
    for (const char* argument : std::span(arguments, count).subspan(1)) {
      const double time = microseconds_one_way(job, std::stoul(argument), is_ordinary);
      if (job.rank == 0) std::printf("%s %s %.3f\n", is_ordinary ? "ordinary" : "library", argument, time);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
