// NCCL between processes of the model. It keeps what can make its users deadlock:
//
// - A communicator runs one launch at a time: a group's collectives in order, and then all its messages together.
// - The communicators of a group go in the order of their first calls, as before NCCL 2.26.
// - A send can be only 1 MiB ahead of its receive.
// - A direction's first message waits for the whole GPU, and until its peer has made one.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "cuda/kernels/arguments.h"
#include "gpu/model/device.h"

namespace unisono::gpu_model {
namespace {

constexpr int kMostRanks = 8;
constexpr int kSystemError = 2;
constexpr int kInProgress = 7;

struct Channel {
  std::atomic<size_t> written;
  std::atomic<size_t> read;
  std::array<std::atomic<bool>, 2> is_connected;  // By whether the end sends.
  std::array<char, size_t{1} << 20> ring;
};

struct Shared {
  std::atomic<int> ranks_present;
  std::array<std::array<std::array<Channel, kMostRanks>, kMostRanks>, 2>
      channels;  // For collectives, and for messages.
};

struct Id {
  std::array<char, 128> path;
};

struct Comm {
  Shared* shared;
  int rank;
  int size;
  bool is_blocking;
  std::atomic<bool> is_aborted = false;
  Items order{};
  std::function<bool()> pending{};  // What a nonblocking one has yet to do.

  int finish(std::function<bool()> attempt) {
    pending = std::move(attempt);
    while (is_blocking && state() == kInProgress) std::this_thread::sleep_for(std::chrono::microseconds(100));
    return is_blocking ? state() : kInProgress;
  }
  int state() {
    if (is_aborted) return kSystemError;
    if (pending && pending()) pending = nullptr;
    return pending ? kInProgress : 0;
  }
};

struct Transfer {
  bool advance() {
    while (bytes != 0) {
      const size_t position = sends ? channel->written : channel->read;
      const size_t room = sends ? channel->ring.size() - (position - channel->read) : channel->written - position;
      const size_t part = std::min({bytes, room, channel->ring.size() - position % channel->ring.size()});
      if (part == 0) return false;
      char* const place = &channel->ring[position % channel->ring.size()];
      std::memcpy(sends ? place : data, sends ? data : place, part);
      (sends ? channel->written : channel->read) += part;
      data += part;
      bytes -= part;
    }
    return true;
  }

  Channel* channel;
  bool sends;
  char* data;
  size_t bytes;
};

struct Step {
  std::vector<Transfer> transfers;
  std::function<void()> then{};
};

struct Launch {
  Comm* comm;
  std::vector<CUstream> streams{};
  std::vector<Step> collectives{};
  Step messages{};
};

thread_local int group_depth = 0;
thread_local std::vector<Launch> group;
std::atomic<int> launches = 0;
std::atomic<int> communicators = 0;

bool advance(Step& step) {
  std::vector<std::pair<Channel*, bool>> busy;
  for (Transfer& transfer : step.transfers) {
    const std::pair end(transfer.channel, transfer.sends);
    if (std::ranges::count(busy, end) == 0 && !transfer.advance()) busy.push_back(end);
  }
  if (busy.empty() && step.then) step.then();
  return busy.empty();
}

void start(const Launch& launch) {
  ++launches;
  std::vector<Step> steps = launch.collectives;
  steps.push_back(launch.messages);
  const auto run = [steps, comm = launch.comm, done = size_t{0}]() mutable {
    while (done < steps.size() && !comm->is_aborted && advance(steps[done])) ++done;
    return done == steps.size() || comm->is_aborted;
  };
  for (CUstream other : launch.streams) join(launch.streams.front(), other);
  enqueue(launch.streams.front(), {run, false}, &launch.comm->order);
  for (CUstream other : launch.streams) join(other, launch.streams.front());
}

int end_group() {
  if (--group_depth != 0 || group.empty()) return 0;
  const std::vector<Launch> all = std::exchange(group, {});
  std::vector<Transfer> messages;
  for (const Launch& launch : all) std::ranges::copy(launch.messages.transfers, std::back_inserter(messages));
  const auto own_end = [](const Transfer& one) -> auto& { return one.channel->is_connected[size_t{one.sends}]; };
  if (!std::ranges::all_of(messages, own_end) && all.front().comm->is_blocking && messages.front().bytes != 0)
    synchronize_device();
  for (const Transfer& message : messages) own_end(message) = true;
  const auto attempt = [=, has_started = std::make_shared<bool>()] {
    if (!std::ranges::all_of(messages,
                             [](const Transfer& one) { return one.channel->is_connected[!one.sends].load(); }))
      return false;
    if (!std::exchange(*has_started, true)) std::ranges::for_each(all, start);
    return true;
  };
  int result = 0;
  for (const Launch& launch : all) result = std::max(result, launch.comm->finish(attempt));
  return result;
}

int add(Comm* comm, CUstream stream, const std::function<void(Launch& launch)>& fill) {
  ++group_depth;
  auto launch = std::ranges::find(group, comm, &Launch::comm);
  if (launch == group.end()) launch = group.insert(launch, {comm});
  launch->streams.push_back(stream);
  fill(*launch);
  return end_group();
}

int add_message(char* data, size_t bytes, bool sends, int peer, Comm* comm, CUstream stream) {
  Channel& channel = comm->shared->channels[1][sends ? comm->rank : peer][sends ? peer : comm->rank];
  return add(comm, stream,
             [&](Launch& launch) { launch.messages.transfers.push_back({&channel, sends, data, bytes}); });
}

// Every rank sends `bytes` from `in` on, a `stride` further for each peer, to all. `finish` gets what has come.
int add_collective(char* in, size_t stride, size_t bytes, Comm* comm, CUstream stream,
                   const std::function<void(char*)>& finish) {
  const auto all = std::make_shared<std::vector<char>>(bytes * comm->size);
  Step step{{}, [=] { finish(all->data()); }};
  for (int peer = 0; peer < comm->size; ++peer) {
    step.transfers.push_back({&comm->shared->channels[0][comm->rank][peer], true, in + peer * stride, bytes});
    step.transfers.push_back({&comm->shared->channels[0][peer][comm->rank], false, all->data() + peer * bytes, bytes});
  }
  return add(comm, stream, [&](Launch& launch) { launch.collectives.push_back(step); });
}

int add_reduction(char* in, bool scatters, void* out, size_t count, int type, int op, Comm* comm, CUstream stream) {
  constexpr std::array kTypes{"INT8",   "UINT8",   "INT32",   "UINT32",  "INT64",
                              "UINT64", "FLOAT16", "FLOAT32", "FLOAT64", "BFLOAT16"};
  constexpr std::array kSizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  constexpr std::array kOps{0, 1, 3, 2, 4};
  const bool ignores_sign = op < 2 && type < 6;
  const std::string kernel =
      std::string("UNISONO_") + kTypes.at(ignores_sign ? type | 1 : type) + '_' + std::to_string(kOps.at(op));
  const size_t bytes = count * kSizes.at(type);
  return add_collective(in, scatters ? bytes : 0, bytes, comm, stream, [=](const char* all) {
    impl::KernelArguments arguments{};
    arguments.ranks = arguments.divisor = comm->size;
    arguments.bytes = bytes;
    for (int rank = 0; rank < comm->size; ++rank) arguments.in[rank].address = uint64_t(all + rank * bytes);
    arguments.out[0].address = uint64_t(out);
    run_kernel(kernel, &arguments);
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL's names.
extern "C" {

int gpu_model_nccl_launches() { return launches; }
int gpu_model_nccl_communicators() { return communicators; }

int ncclGetVersion(int* version) { return *version = 22500, 0; }
const char* ncclGetErrorString(int /*result*/) { return "an error of the model"; }
const char* ncclGetLastError(void* /*comm*/) { return ""; }
int ncclGroupStart() { return ++group_depth, 0; }
int ncclGroupEnd() { return end_group(); }
int ncclCommFinalize(void* /*comm*/) { return 0; }
int ncclCommDestroy(void* /*comm*/) { return synchronize_device(), 0; }
int ncclCommAbort(void* comm) { return static_cast<Comm*>(comm)->is_aborted = true, synchronize_device(), 0; }

int ncclCommGetAsyncError(void* comm, int* state) {
  return *state = static_cast<Comm*>(comm)->is_blocking ? 0 : static_cast<Comm*>(comm)->state(), 0;
}

int ncclGetUniqueId(void* id) {
  const int file = memfd_create("nccl", MFD_CLOEXEC);
  ("/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file)).copy(static_cast<char*>(id), sizeof(Id));
  return ftruncate(file, sizeof(Shared));
}

int ncclCommInitRankConfig(void** result, int size, std::array<char, 128> path, int rank, const int* config) {
  constexpr int kPlaceOfBlocking = 4;
  if (secure_getenv("GPU_MODEL_REFUSES_NCCL") != nullptr) return kSystemError;
  const int file = open(path.data(), O_RDWR);
  auto* const shared = static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  auto* const comm = new Comm{shared, rank, size, config[kPlaceOfBlocking] != 0};
  *result = comm;
  ++communicators;
  ++shared->ranks_present;
  return comm->finish([=] { return shared->ranks_present == size; });
}

int ncclSend(char* data, size_t bytes, int /*type*/, int peer, void* comm, CUstream stream) {
  return add_message(data, bytes, true, peer, static_cast<Comm*>(comm), stream);
}

int ncclRecv(char* data, size_t bytes, int /*type*/, int peer, void* comm, CUstream stream) {
  return add_message(data, bytes, false, peer, static_cast<Comm*>(comm), stream);
}

int ncclAllReduce(char* in, char* out, size_t count, int type, int op, void* comm, CUstream stream) {
  return add_reduction(in, false, out, count, type, op, static_cast<Comm*>(comm), stream);
}

int ncclReduceScatter(char* in, char* out, size_t count, int type, int op, void* comm, CUstream stream) {
  return add_reduction(in, true, out, count, type, op, static_cast<Comm*>(comm), stream);
}

int ncclReduce(char* in, char* out, size_t count, int type, int op, int root, void* comm, CUstream stream) {
  auto* const own = static_cast<Comm*>(comm);
  return add_reduction(in, false, own->rank == root ? out : nullptr, count, type, op, own, stream);
}

int ncclAllGather(char* in, char* out, size_t bytes, int /*type*/, void* comm, CUstream stream) {
  auto* const own = static_cast<Comm*>(comm);
  return add_collective(in, 0, bytes, own, stream, [=](const char* all) { std::memcpy(out, all, bytes * own->size); });
}

int ncclBroadcast(char* in, char* out, size_t bytes, int /*type*/, int root, void* comm, CUstream stream) {
  return add_collective(in, 0, bytes, static_cast<Comm*>(comm), stream,
                        [=](const char* all) { std::memcpy(out, all + root * bytes, bytes); });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace unisono::gpu_model
