// What many live communicators cost, in MPI or in Unisono.
//
//   unisono run -n 2 communicators [COUNT [duplicate|split|create]...]
//   mpirun -n 2 communicators_mpi [COUNT [duplicate|split]...]
//
// Each figure is the worst rank's. Memory that one way has freed flatters the next, so give each way a run of its own
// where memory matters.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

[[noreturn]] static void fail(const std::string& why) {
  std::fprintf(stderr, "communicators: %s\n", why.c_str());
  std::exit(1);
}

#ifdef YARDSTICK_MPI
#include <mpi.h>

struct Comm {
  using Request = MPI_Request;
  MPI_Comm comm = MPI_COMM_WORLD;

  static std::vector<std::string> ways() { return {"duplicate", "split"}; }
  static Comm start() { return MPI_Init(nullptr, nullptr), Comm{}; }
  static void finish(Comm /*world*/) { MPI_Finalize(); }
  static void wait(Request request) { MPI_Wait(&request, MPI_STATUS_IGNORE); }

  Comm make(const std::string& way) const {
    Comm made;
    way == "split" ? MPI_Comm_split(comm, 0, 0, &made.comm) : MPI_Comm_dup(comm, &made.comm);
    return made;
  }
  void destroy() { MPI_Comm_free(&comm); }
  int rank() const {
    int rank = 0;
    return MPI_Comm_rank(comm, &rank), rank;
  }
  int size() const {
    int size = 0;
    return MPI_Comm_size(comm, &size), size;
  }
  void barrier() const { MPI_Barrier(comm); }
  double maximum(double value) const {
    return MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, comm), value;
  }
  int broadcast(int value) const { return MPI_Bcast(&value, 1, MPI_INT, 0, comm), value; }
  void send(int value, int peer) const { MPI_Send(&value, 1, MPI_INT, peer, 0, comm); }
  void post_receive(int& value, int peer, Request& request) const {
    MPI_Irecv(&value, 1, MPI_INT, peer, 0, comm, &request);
  }
};
#else
#include <unisono/unisono.h>

struct Comm {
  using Request = unisono_request*;
  unisono_comm* comm = nullptr;

  static void check(unisono_status status) {
    if (status != UNISONO_OK) fail(unisono_last_error());
  }
  static std::vector<std::string> ways() { return {"duplicate", "split", "create"}; }
  static Comm start() { return Comm{}.make("create"); }
  static void finish(Comm world) { world.destroy(); }
  static void wait(Request request) {
    check(unisono_request_wait(request));
    check(unisono_request_destroy(request));
  }

  Comm make(const std::string& way) const {
    Comm made;
    if (way == "duplicate") check(unisono_comm_duplicate(comm, nullptr, &made.comm));
    if (way == "split") check(unisono_comm_split(comm, 0, 0, nullptr, &made.comm));
    if (way == "create") check(unisono_comm_create(nullptr, &made.comm));
    return made;
  }
  void destroy() { check(unisono_comm_destroy(comm)); }
  int rank() const { return unisono_comm_rank(comm); }
  int size() const { return unisono_comm_size(comm); }
  void barrier() const { check(unisono_barrier(comm, nullptr)); }
  double maximum(double value) const {
    return check(unisono_all_reduce(comm, &value, &value, 1, UNISONO_FLOAT64, UNISONO_MAX, nullptr)), value;
  }
  int broadcast(int value) const { return check(unisono_broadcast(comm, &value, 1, UNISONO_INT32, 0, nullptr)), value; }
  void send(int value, int peer) const { check(unisono_send(comm, &value, 1, UNISONO_INT32, peer, 0, nullptr)); }
  void post_receive(int& value, int peer, Request& request) const {
    const unisono_options options{.size = sizeof options, .request = &request};
    check(unisono_receive(comm, &value, 1, UNISONO_INT32, peer, 0, &options));
  }
};
#endif

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

double entries_of(const char* folder) { return double(std::distance(std::filesystem::directory_iterator(folder), {})); }

double resident_kib() {
  double size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * double(sysconf(_SC_PAGESIZE)) / 1024;
}

double processor_seconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return double(time.tv_sec) + double(time.tv_nsec) / 1e9;
}

double idle_percent(const Comm& world) {
  world.barrier();
  const double before = processor_seconds();
  const auto start = Clock::now();
  std::this_thread::sleep_for(Seconds(2));
  return 100 * (processor_seconds() - before) / Seconds(Clock::now() - start).count();
}

// A message around the ring of each communicator.
class Ring {
 public:
  explicit Ring(const std::vector<Comm>& comms) : comms_(comms), values_(comms.size()), requests_(comms.size()) {}

  void post_receives() {
    for (size_t i = 0; i < comms_.size(); ++i) {
      const Comm& comm = comms_[i];
      values_[i] = -1;
      comm.post_receive(values_[i], (comm.rank() + comm.size() - 1) % comm.size(), requests_[i]);
    }
  }

  void send_and_wait() {
    for (size_t i = 0; i < comms_.size(); ++i) {
      comms_[i].send(int(i), (comms_[i].rank() + 1) % comms_[i].size());
      Comm::wait(requests_[i]);
      if (values_[i] != int(i)) fail("wrong message on communicator " + std::to_string(i));
    }
  }

 private:
  const std::vector<Comm>& comms_;
  std::vector<int> values_;
  std::vector<Comm::Request> requests_;
};

void measure(const Comm& world, const std::string& way, int count) {
  std::vector<Comm> comms(count);
  std::vector<double> times(count);
  Ring ring(comms);
  const double descriptors_before = entries_of("/proc/self/fd");
  const double kib_before = resident_kib();
  for (int i = 0; i < count; ++i) {
    world.barrier();
    const auto start = Clock::now();
    comms[i] = world.make(way);
    times[i] = 1e6 * Seconds(Clock::now() - start).count();
  }
  for (const Comm& comm : comms) {
    if (comm.maximum(comm.rank()) != comm.size() - 1 || comm.broadcast(comm.rank() + 7) != 7) fail("wrong result");
  }
  ring.post_receives();
  ring.send_and_wait();
  const double kib_each = (resident_kib() - kib_before) / count;
  const double idle = idle_percent(world);
  ring.post_receives();
  const double idle_with_receives = idle_percent(world);
  const double threads = entries_of("/proc/self/task") - 1;
  const double descriptors = entries_of("/proc/self/fd") - descriptors_before;
  world.barrier();
  ring.send_and_wait();
  std::sort(times.begin(), times.end());

  std::vector figures{threads, descriptors, kib_each, idle, idle_with_receives, times[count / 2]};
  for (double& figure : figures) figure = world.maximum(figure);
  if (world.rank() == 0) {
    std::printf("| %s | %.0f | %.0f | %.1f | %.2f | %.2f | %.1f |\n", way.c_str(), figures[0], figures[1], figures[2],
                figures[3], figures[4], figures[5]);
    std::fflush(stdout);
  }
  for (Comm& comm : comms) comm.destroy();
}

// So that a library with descriptors for each communicator is measured too.
void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int main(int argc, char** argv) try {
  const int count = argc > 1 ? int(std::strtol(argv[1], nullptr, 10)) : 1000;
  const std::vector<std::string> known = Comm::ways();
  const std::vector<std::string> ways = argc > 2 ? std::vector<std::string>(argv + 2, argv + argc) : known;
  if (count < 1) fail("the count must be 1 or more");
  for (const std::string& way : ways) {
    if (std::find(known.begin(), known.end(), way) == known.end()) fail("unknown way " + way);
  }
  allow_all_descriptors();
  const Comm world = Comm::start();
  if (world.rank() == 0) {
    std::printf(
        "| %d communicators by | Library threads | Descriptors added | Resident KiB each | Idle, %% of a core | "
        "With posted receives | Median µs to make one |\n|---|---|---|---|---|---|---|\n",
        count);
  }
  for (const std::string& way : ways) measure(world, way, count);
  Comm::finish(world);
} catch (const std::exception& error) {
  fail(error.what());
}
