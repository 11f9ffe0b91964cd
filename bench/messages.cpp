// Times messages and short nonblocking calls of MPI or of Unisono with one and the same loop.
//
//   unisono run -n 2 messages [--one-core] ping_pong:8,1024 halo:65536 blocking:24 nonblocking:24
//   mpirun -n 2 messages_mpi ...
//
// ping_pong     Ranks 0 and 1, 2 and 3... bounce a message. The time is one way.
// halo          Each rank trades a message with both neighbours in a ring, all four calls at once.
// blocking      A float32 all-reduce.
// nonblocking   The same, begun without blocking and waited for at once.
//
// Prints "case bytes microseconds", where bytes is the size of one message. The time is the median of five rounds of
// the slowest rank's mean. It includes a write to every cache line that is sent, as in yardstick.cpp, and for the same
// reason. With --one-core each rank keeps to the first CPU that its launcher gave it.

#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Floats = std::span<float>;

// What goes to one neighbour, and what comes from it.
struct Edge {
  int peer;
  Floats out;
  Floats in;
};

}  // namespace

#ifdef YARDSTICK_MPI
#include <mpi.h>

namespace {

struct Library {
  int rank = 0, size = 0;
  MPI_Comm comm = MPI_COMM_WORLD;

  Library() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_size(comm, &size);
    MPI_Comm_rank(comm, &rank);
  }
  void finish() { MPI_Finalize(); }
  double maximum(double value) { return MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, comm), value; }
  void send(Floats data, int peer) { MPI_Send(data.data(), int(data.size()), MPI_FLOAT, peer, 0, comm); }
  void receive(Floats data, int peer) {
    MPI_Recv(data.data(), int(data.size()), MPI_FLOAT, peer, 0, comm, MPI_STATUS_IGNORE);
  }
  void trade(const std::array<Edge, 2>& edges) {
    std::array<MPI_Request, 4> requests{};
    for (int side = 0; side < 2; ++side) {
      const Edge& edge = edges[side];
      MPI_Irecv(edge.in.data(), int(edge.in.size()), MPI_FLOAT, edge.peer, 1 - side, comm, &requests[side]);
    }
    for (int side = 0; side < 2; ++side) {
      const Edge& edge = edges[side];
      MPI_Isend(edge.out.data(), int(edge.out.size()), MPI_FLOAT, edge.peer, side, comm, &requests[2 + side]);
    }
    std::array<MPI_Status, 4> statuses;
    MPI_Waitall(4, requests.data(), statuses.data());
  }
  void sum(Floats in, Floats out) { MPI_Allreduce(in.data(), out.data(), int(in.size()), MPI_FLOAT, MPI_SUM, comm); }
  void begin_sum_and_wait(Floats in, Floats out) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(in.data(), out.data(), int(in.size()), MPI_FLOAT, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
};

}  // namespace
#else
#include <unisono/unisono.hpp>

namespace {

struct Library {
  unisono::Communicator world;
  int rank = world.rank(), size = world.size();

  void finish() { world.close(); }
  double maximum(double value) { return world.all_reduce(value, unisono::Op::max); }
  void send(Floats data, int peer) { world.send(data, peer); }
  void receive(Floats data, int peer) { world.receive(data, peer); }
  void trade(const std::array<Edge, 2>& edges) {
    unisono::group([&] {
      for (int side = 0; side < 2; ++side) world.receive(edges[side].in, edges[side].peer, 1 - side);
      for (int side = 0; side < 2; ++side) world.send(edges[side].out, edges[side].peer, side);
    });
  }
  void sum(Floats in, Floats out) { world.all_reduce(in, out, unisono::Op::sum); }
  void begin_sum_and_wait(Floats in, Floats out) {
    unisono::Request request;
    world.all_reduce(in, out, unisono::Op::sum, {.request = &request});
    request.wait();
  }
};

}  // namespace
#endif

namespace {

enum class Pattern { ping_pong, halo, blocking, nonblocking };
constexpr std::array kPatternNames{"ping_pong", "halo", "blocking", "nonblocking"};
constexpr size_t kFloatsPerLine = 16;

class Exercise {
 public:
  Exercise(Library& library, Pattern pattern, size_t bytes)
      : library_(library),
        pattern_(pattern),
        count_(std::max<size_t>(1, bytes / sizeof(float))),
        sent_(count_ * (pattern == Pattern::halo ? 2 : 1)),
        received_(sent_.size(), kUntouched) {
    write(1);
  }

  double microseconds() {
    constexpr double kRoundMicroseconds = 30e3;
    round(2);
    const int calls = int(std::clamp(kRoundMicroseconds / round(5), 3.0, 20000.0));
    std::array<double, 5> times{};
    std::generate(times.begin(), times.end(), [&] { return round(calls); });
    for (size_t i = 0; i < received_.size(); ++i) {
      if (received_[i] != expected(i)) throw std::runtime_error("wrong element " + std::to_string(i));
    }
    std::sort(times.begin(), times.end());
    return times[2] / (pattern_ == Pattern::ping_pong ? 2 : 1);
  }

 private:
  static constexpr float kUntouched = -1;

  double round(int calls) {
    library_.maximum(0);  // The ranks start together.
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
    return library_.maximum(spent.count() / calls);
  }

  void call() {
    ++calls_;
    if (pattern_ == Pattern::ping_pong) return bounce();
    write(kFloatsPerLine);
    if (pattern_ == Pattern::blocking) return library_.sum(sent_, received_);
    if (pattern_ == Pattern::nonblocking) return library_.begin_sum_and_wait(sent_, received_);
    library_.trade({edge(0), edge(1)});
  }

  // A rank writes its message when its turn has come, so both ways cost the same.
  void bounce() {
    if (partner() == library_.size) return;
    const bool serves = library_.rank < partner();
    if (!serves) library_.receive(received_, partner());
    write(kFloatsPerLine);
    library_.send(sent_, partner());
    if (serves) library_.receive(received_, partner());
  }

  int partner() const { return library_.rank ^ 1; }
  int neighbour(size_t side) const { return (library_.rank + (side == 0 ? library_.size - 1 : 1)) % library_.size; }
  Edge edge(size_t side) {
    return {neighbour(side), Floats(sent_).subspan(side * count_, count_),
            Floats(received_).subspan(side * count_, count_)};
  }

  void write(size_t stride) {
    for (size_t i = 0; i < sent_.size(); i += stride) sent_[i] = value(library_.rank, i);
  }

  // Whole numbers, so that sums are exact. The first of each line changes with every call.
  float value(int rank, size_t index) const {
    return float(rank + index % 251 + (index % kFloatsPerLine == 0 ? calls_ % 64 : 0));
  }

  float expected(size_t index) const {
    if (pattern_ == Pattern::ping_pong) return partner() == library_.size ? kUntouched : value(partner(), index);
    if (pattern_ == Pattern::halo) return value(neighbour(index / count_), (index + count_) % sent_.size());
    return float(library_.size) * (value(0, index) + value(library_.size - 1, index)) / 2;
  }

  Library& library_;
  Pattern pattern_;
  size_t count_;
  size_t calls_ = 0;
  std::vector<float> sent_, received_;
};

void keep_to_one_cpu() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) throw std::runtime_error("cannot read this rank's CPUs");
  for (int cpu = CPU_SETSIZE - 1; cpu >= 0 && CPU_COUNT(&cpus) > 1; --cpu) CPU_CLR(cpu, &cpus);
  if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) throw std::runtime_error("cannot bind this rank");
}

void run_case(Library& library, const std::string& text) {
  const std::string name = text.substr(0, text.find(':'));
  const size_t pattern = std::find(kPatternNames.begin(), kPatternNames.end(), name) - kPatternNames.begin();
  if (pattern == kPatternNames.size() || name == text) throw std::runtime_error(text + " is not like halo:8,1024");
  std::istringstream sizes(text.substr(name.size() + 1));
  for (std::string bytes; std::getline(sizes, bytes, ',');) {
    const double time = Exercise(library, Pattern(pattern), std::stoull(bytes)).microseconds();
    if (library.rank == 0) std::printf("%s %s %.3f\n", name.c_str(), bytes.c_str(), time);
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::vector<std::string> cases(argv + 1, argv + argc);
    if (std::erase(cases, "--one-core") != 0) keep_to_one_cpu();  // Before the library starts any thread.
    Library library;
    for (const std::string& text : cases) run_case(library, text);
    library.finish();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "messages: %s\n", error.what());
    return 1;
  }
}
