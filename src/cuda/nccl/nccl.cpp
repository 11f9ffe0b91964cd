#include "cuda/nccl/nccl.h"
#include <thread>
#include "os/process.h"

namespace unisono::impl {
namespace {

constexpr int kSuccess = 0;
constexpr int kInProgress = 7;
constexpr int kOldestVersion = 21800;
constexpr Seconds kLongestTeardown = 10s;

// Our own drop-in answers to NCCL's name. Where the program has it, the real one is loaded by its path, and bound to
// its own symbols first.
Library find_real_nccl(const Settings& settings) {
  constexpr const char* kMarker = "unisono_nccl_drop_in";
  if (settings.nccl_library.empty()) {
    Library usual("libnccl.so.2", dlsym(RTLD_DEFAULT, kMarker) != nullptr ? RTLD_DEEPBIND : 0);
    if (!usual.has(kMarker)) return usual;
  }
  std::vector<std::string> files;
  for (const std::string& folder : library_folders()) files.push_back(folder + "/libnccl.so.2");
  std::erase_if(files, [](const std::string& file) { return access(file.c_str(), R_OK) != 0; });
  if (!settings.nccl_library.empty()) files = {settings.nccl_library};
  for (const std::string& file : files) {
    Library library(file.c_str(), RTLD_DEEPBIND);
    if (!library.has(kMarker)) return library;
  }
  fail(UNISONO_UNSUPPORTED, "the only NCCL found is Unisono's drop-in; name the real one in UNISONO_NCCL_LIBRARY");
}

const NcclApi& load(const Settings& settings) {
  static const NcclApi api = [&] {
    const Library library = find_real_nccl(settings);
    NcclApi found{};
    library.find(found.get_version, "ncclGetVersion");
    int version = 0;
    found.get_version(&version);
    if (version < kOldestVersion)
      fail(UNISONO_UNSUPPORTED, "NCCL has version {}, and {} is needed", version, kOldestVersion);
    library.find(found.get_unique_id, "ncclGetUniqueId");
    library.find(found.init_rank_config, "ncclCommInitRankConfig");
    library.find(found.get_async_error, "ncclCommGetAsyncError");
    library.find(found.finalize, "ncclCommFinalize");
    library.find(found.destroy, "ncclCommDestroy");
    library.find(found.abort, "ncclCommAbort");
    library.find(found.error_string, "ncclGetErrorString");
    library.find(found.last_error, "ncclGetLastError");
    library.find(found.group_start, "ncclGroupStart");
    library.find(found.group_end, "ncclGroupEnd");
    library.find(found.send, "ncclSend");
    library.find(found.receive, "ncclRecv");
    library.find(found.all_reduce, "ncclAllReduce");
    library.find(found.reduce_scatter, "ncclReduceScatter");
    library.find(found.reduce, "ncclReduce");
    library.find(found.all_gather, "ncclAllGather");
    library.find(found.broadcast, "ncclBroadcast");
    return found;
  }();
  return api;
}

// NCCL works in the primary context, and would create it.
bool is_in_primary_context(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  check(driver().cuDevicePrimaryCtxGetState(device, &flags, &active), "look at the primary context");
  CUcontext primary = nullptr;
  if (active == 0 || driver().cuDevicePrimaryCtxRetain(&primary, device) != CUDA_SUCCESS) return false;
  driver().cuDevicePrimaryCtxRelease(device);
  return primary == ContextIdentity::current().handle;
}

int state_of(const NcclApi& api, NcclComm* comm) {
  int state = kSuccess;
  const int result = api.get_async_error(comm, &state);
  return result != kSuccess ? result : state;
}

void end_all(const NcclApi& api, const std::vector<NcclComm*>& comms, bool orderly) {
  for (NcclComm* comm : comms) orderly = orderly && first_failure(api.finalize(comm), kSuccess) == kSuccess;
  const Stopwatch stopwatch;
  for (NcclComm* comm : comms) {
    while (orderly && state_of(api, comm) == kInProgress && stopwatch.elapsed() < kLongestTeardown / 2) {
      std::this_thread::sleep_for(1ms);
    }
    orderly = orderly && state_of(api, comm) == kSuccess;
  }
  // An abort waits for the whole GPU, and so for the kernels of the communicators that are not aborted yet.
  std::vector<std::jthread> endings;
  endings.reserve(comms.size());
  for (NcclComm* comm : comms) endings.emplace_back(orderly ? api.destroy : api.abort, comm);
}

int init_rank(const NcclApi& api, const NcclId& id, int rank, int size, bool blocking, NcclComm*& comm) {
  struct {
    size_t size = 20;
    unsigned magic = 0xcafebeef;
    unsigned version = 21400;
    int blocking;
  } config{.blocking = int{blocking}};
  return api.init_rank_config(&comm, size, id, rank, &config);
}

// Set-up of a blocking communicator. Its thread outlasts a caller that gives up, and then cleans up after itself.
struct BlockingStart {
  void run(const NcclId& id, int rank, int size, CUstream for_messages) {
    result = init_rank(*api, id, rank, size, true, comm);
    // NCCL connects at the first message. Ranks that did so in their own orders would wait for each other in a ring.
    if (result == kSuccess && for_messages != nullptr)
      result = (rank == 0 ? api->send : api->receive)(0, 0, NcclType::uint8, 1 - rank, comm, for_messages);
  }

  const NcclApi* api;
  NcclComm* comm = nullptr;
  int result = -1;
  std::atomic<bool> is_over = false;
};

}  // namespace

int first_failure(int earlier, int later) {
  if (earlier != kSuccess && earlier != kInProgress) return earlier;
  return later == kInProgress ? kSuccess : later;
}

std::string nccl_version(const Settings& settings) {
  try {
    int version = 0;
    load(settings).get_version(&version);
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  } catch (const Error& error) {
    return fmt::format("not found ({})", error.what());
  }
}

// NCCL's teardown waits for every graph that has captured its calls, so then it is left to the end of the process.
Nccl::~Nccl() {
  if (!over_ && !captured_) tear_down(true);
  if (teardown_.valid() && !captured_) teardown_.wait_for(kLongestTeardown);
}

void Nccl::tear_down(bool orderly) {
  over_ = true;
  if (comms_.empty()) return;
  auto task = std::make_shared<std::packaged_task<void()>>(
      [api = api_.load(), comms = std::exchange(comms_, {}), orderly, submitters = submitters_] {
        // One that takes longer is stuck, and only the abort gets it out.
        for (const Stopwatch stopwatch; *submitters != 0 && stopwatch.elapsed() < 100ms;)
          std::this_thread::sleep_for(1ms);
        end_all(*api, comms, orderly);
      });
  teardown_ = task->get_future();
  start_thread("unisono-nccl", [task] { (*task)(); }).detach();
}

void Nccl::abort() noexcept {
  const std::scoped_lock lock(mutex_);
  try {
    tear_down(false);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Without a thread, they last as long as the process.
  }
}

std::string Nccl::obstacle(CUdevice device) {
  try {
    if (!is_in_primary_context(device)) return "NCCL works only in a GPU's primary context";
    api_ = &load(settings_);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::string Nccl::describe(int result, const char* action) const {
  const NcclApi& api = *api_;
  return fmt::format("NCCL cannot {}: {}\n{}", action, api.error_string(result), api.last_error(nullptr));
}

void Nccl::check(int result, const char* action) const {
  if (first_failure(result, kSuccess) != kSuccess) throw Error(UNISONO_CUDA_ERROR, describe(result, action));
}

void Nccl::throw_if_over() const {
  if (over_) fail(UNISONO_ABORTED, "NCCL has been aborted");
}

NcclId Nccl::create_id() {
  NcclId id{};
  check(api_.load()->get_unique_id(&id), "create an id");
  return id;
}

Steps Nccl::create(NcclId id, int rank, int size, Attempt& attempt, CUstream for_messages) {
  const std::shared_ptr<BlockingStart> start(new BlockingStart{api_}, [](BlockingStart* unwanted) {
    if (unwanted->comm != nullptr) std::thread(unwanted->api->abort, unwanted->comm).detach();
    delete unwanted;
  });
  if (is_blocking_) {
    start_thread("unisono-nccl", [=, context = ContextIdentity::current().handle] {
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      driver().cuThreadExchangeStreamCaptureMode(&mode);
      driver().cuCtxPushCurrent(context);
      start->run(id, rank, size, for_messages);
      start->is_over = true;
    }).detach();
    while (!start->is_over) co_yield Progress::stuck;
  } else {
    start->result = init_rank(*start->api, id, rank, size, false, start->comm);
    if (start->result == kSuccess) start->result = kInProgress;
    while (start->result == kInProgress && (start->result = state_of(*start->api, start->comm)) == kInProgress)
      co_yield Progress::stuck;
  }
  if (start->result != kSuccess) {
    attempt.refusal = describe(start->result, "start");
    co_return;
  }
  const std::scoped_lock lock(mutex_);
  throw_if_over();
  attempt.comm = comms_.emplace_back(std::exchange(start->comm, nullptr));
}

bool Nccl::has_settled(NcclComm* comm) {
  if (is_blocking_) return true;
  const std::scoped_lock lock(mutex_);
  throw_if_over();
  const int state = state_of(*api_, comm);
  check(state, "do its part");
  return state == kSuccess;
}

Steps Nccl::settle(NcclComm* comm) {
  while (!has_settled(comm)) co_yield Progress::stuck;
}

void Nccl::submit(bool captured, const std::function<int(const NcclApi&)>& enqueue) {
  const NcclApi& api = *api_;
  std::unique_lock lock(mutex_);
  throw_if_over();
  captured_ |= captured;
  check(api.group_start(), "begin a group");
  ++*submitters_;
  if (is_blocking_) lock.unlock();
  const int enqueued = enqueue(api);
  const int result = first_failure(enqueued, api.group_end());
  --*submitters_;
  check(result, "enqueue its work");
}

void Nccl::throw_if_failed() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  for (NcclComm* comm : comms_) check(state_of(*api_, comm), "do its part");
}

}  // namespace unisono::impl
