// Hardware queues, streams, events and graphs.

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "gpu/model/device.h"

using namespace std::chrono_literals;

namespace unisono::gpu_model {

struct Item {
  Item(Work own, Items earlier, CUstream capturing = nullptr)
      : work(std::move(own)), after(std::move(earlier)), stream(capturing) {}

  Work work;
  Items after;
  std::atomic<bool> is_issued = false;
  std::atomic<bool> is_done = false;
  // In a graph:
  CUstream stream;
  CUevent records = nullptr;
  CUevent awaits = nullptr;
};

}  // namespace unisono::gpu_model

using unisono::gpu_model::Item;
using unisono::gpu_model::Items;

struct CUgraph_st {
  Items items;
  std::vector<CUstream> streams;
  std::vector<std::shared_ptr<CUuserObject_st>> objects;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUuserObject_st {
  CUuserObject_st(void* own_data, CUhostFn own_release) : data(own_data), release(own_release) {}
  CUuserObject_st(const CUuserObject_st&) = delete;
  CUuserObject_st& operator=(const CUuserObject_st&) = delete;
  ~CUuserObject_st() { release(data); }

  void* data;
  CUhostFn release;
};

struct CUstream_st {
  static inline std::atomic<uint64_t> made = 0;

  CUcontext context = unisono::gpu_model::current_context();
  uint64_t id = ++made;
  Items last{};
  std::shared_ptr<Item> latest{};
  size_t queue = 0;
  CUgraph graph = nullptr;
  Items last_captured{};
};

struct CUevent_st {
  Items last;
  CUgraph graph = nullptr;
};

namespace unisono::gpu_model {
namespace {

bool are_done(const Items& items) {
  return std::ranges::all_of(items, [](const auto& item) { return item->is_done.load(); });
}

class Device {
 public:
  static Device& of_this_process() {
    static Device* device = [] {
      pthread_atfork(nullptr, nullptr, [] { device = nullptr; });
      return new Device;
    }();
    return *(device != nullptr ? device : device = new Device);
  }

  // The rest need this.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  void submit(std::unique_lock<std::mutex>& held, CUstream stream, const std::shared_ptr<Item>& item) {
    constexpr size_t kDepth = 1024;
    if (!stream->latest || stream->latest->is_issued) {
      const auto idle = std::ranges::find_if(queues_, &std::deque<std::shared_ptr<Item>>::empty);
      stream->queue = idle != queues_.end() ? idle - queues_.begin() : random_() % queues_.size();
    }
    stream->latest = item;
    queues_[stream->queue].push_back(item);
    changed_.notify_all();
    changed_.wait(held, [&] { return queues_[stream->queue].size() <= kDepth || has_failed; });
  }

  CUresult wait_for(std::unique_lock<std::mutex>& held, Items items) {
    changed_.wait(held, [&] {
      while (!items.empty() && items.back()->is_done) items.pop_back();
      return items.empty() || has_failed;
    });
    return state();
  }

  [[nodiscard]] Items all_items() const {
    Items all = running_;
    for (const auto& queue : queues_) all.insert(all.end(), queue.begin(), queue.end());
    return all;
  }
  [[nodiscard]] CUresult state(const Items& items = {}) const {
    if (has_failed) return CUDA_ERROR_LAUNCH_FAILED;
    return are_done(items) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  }

  std::atomic<bool> has_failed = false;
  std::atomic<int> synchronizers = 0;
  std::mutex freeing;

 private:
  Device() {
    const char* const queues = secure_getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    queues_.resize(queues != nullptr ? std::stoul(queues) : 8);
    std::thread([this] { run(); }).detach();
  }

  bool advance(std::unique_lock<std::mutex>& held, Item& item) const {
    held.unlock();
    const bool is_done = !has_failed && item.work.advance();
    held.lock();
    if (!is_done) return false;
    item.is_done = item.is_issued = true;
    item.work = {};
    return true;
  }

  bool take_turn(std::unique_lock<std::mutex>& held, std::deque<std::shared_ptr<Item>>& queue) {
    if (queue.empty() || !are_done(queue.front()->after)) return false;
    const std::shared_ptr<Item> item = queue.front();
    item->after.clear();
    if (item->work.blocks_queue && !advance(held, *item)) return false;
    item->is_issued = true;
    if (!item->is_done) running_.push_back(item);
    queue.pop_front();
    return true;
  }

  void run() {
    std::unique_lock held(mutex_);
    while (!has_failed) {
      changed_.wait(held, [&] {
        return !running_.empty() || std::ranges::any_of(queues_, [](auto& queue) { return !queue.empty(); });
      });
      bool has_moved = false;
      for (size_t turn = 0, first = random_(); turn < queues_.size(); ++turn) {
        for (size_t steps = 1 + random_() % 4; steps != 0 && take_turn(held, queues_[(first + turn) % queues_.size()]);
             --steps)
          has_moved = true;
      }
      for (const std::shared_ptr<Item>& item : Items(running_)) has_moved |= advance(held, *item);
      std::erase_if(running_, [](const auto& item) { return item->is_done.load(); });
      if (has_moved) changed_.notify_all();
      if (!has_moved || random_() % 32 == 0) changed_.wait_for(held, (has_moved ? random_() % 300 : 30) * 1us);
    }
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::deque<std::shared_ptr<Item>>> queues_;
  Items running_;
  std::minstd_rand random_{unsigned(getpid())};
};

Device& device() { return Device::of_this_process(); }

CUstream find(CUstream stream) {
  static auto& legacy = *new std::map<CUcontext, CUstream_st>;
  thread_local auto& of_thread = *new std::map<CUcontext, CUstream_st>;
  if (stream == nullptr || stream == CU_STREAM_LEGACY) return &legacy[current_context()];
  return stream == CU_STREAM_PER_THREAD ? &of_thread[current_context()] : stream;
}

void add(Items& to, const Items& more) {
  std::erase_if(to, [](const auto& item) { return item->is_done.load(); });
  to.insert(to.end(), more.begin(), more.end());
}

std::shared_ptr<Item> capture(CUstream stream, Work work) {
  const auto item = std::make_shared<Item>(std::move(work), stream->last_captured, stream);
  stream->last_captured = {stream->graph->items.emplace_back(item)};
  return item;
}

}  // namespace

void enqueue(CUstream stream, Work work, Items* order) {
  std::unique_lock held = device().lock();
  stream = find(stream);
  if (stream->graph != nullptr) return std::ignore = capture(stream, std::move(work)), void();
  const auto item = std::make_shared<Item>(std::move(work), stream->last);
  stream->last = {item};
  if (order != nullptr) add(item->after, std::exchange(*order, {item}));
  device().submit(held, stream, item);
}

void enqueue_once(CUstream stream, std::function<void()> action) {
  wait_for_freeing();
  enqueue(stream, {[action = std::move(action)] { return action(), true; }});
}

void join(CUstream waiter, CUstream awaited) {
  CUevent_st event;
  cuEventRecord(&event, awaited);
  cuStreamWaitEvent(waiter, &event, 0);
}

CUresult synchronize(CUstream stream) {
  std::unique_lock held = device().lock();
  return device().wait_for(held, find(stream)->last);
}

CUresult synchronize_device() {
  std::unique_lock held = device().lock();
  ++device().synchronizers;
  const CUresult result = device().wait_for(held, device().all_items());
  --device().synchronizers;
  return result;
}

CUresult synchronize_for_freeing() {
  const std::scoped_lock lock(device().freeing);
  return synchronize_device();
}

void wait_for_freeing() { const std::scoped_lock lock(device().freeing); }

void fail_context() { device().has_failed = true; }

}  // namespace unisono::gpu_model

using namespace unisono::gpu_model;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return wait_for_freeing(), *stream = new CUstream_st, CUDA_SUCCESS;
}
// Graphs go on naming it.
CUresult cuStreamDestroy(CUstream /*stream*/) {
  while (device().synchronizers != 0) std::this_thread::sleep_for(100us);
  return CUDA_SUCCESS;
}
CUresult cuStreamSynchronize(CUstream stream) { return synchronize(stream); }

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  const std::unique_lock held = device().lock();
  return *context = find(stream)->context, CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {  // NOLINT(google-runtime-int)
  const std::unique_lock held = device().lock();
  return *id = find(stream)->id, find(stream)->graph != nullptr ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  const std::unique_lock held = device().lock();
  return device().state(find(stream)->last);
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return wait_for_freeing(), *event = new CUevent_st, CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) { return wait_for_freeing(), delete event, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return cuEventRecordWithFlags(event, stream, 0); }

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  wait_for_freeing();
  const std::unique_lock held = device().lock();
  stream = find(stream);
  if (stream->graph != nullptr && flags == CU_EVENT_RECORD_EXTERNAL) {
    capture(stream, {})->records = event;
  } else {
    *event = {stream->graph != nullptr ? stream->last_captured : stream->last, stream->graph};
  }
  return device().state();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  const std::unique_lock held = device().lock();
  stream = find(stream);
  if (stream->graph != nullptr && flags == CU_EVENT_WAIT_EXTERNAL) {
    capture(stream, {})->awaits = event;
  } else if (event->graph != nullptr) {
    if (std::exchange(stream->graph, event->graph) == nullptr) event->graph->streams.push_back(stream);
    add(stream->last_captured, event->last);
  } else if (stream->graph != nullptr && !event->last.empty()) {
    return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  } else {
    add(stream->last, event->last);
  }
  return device().state();
}

CUresult cuEventQuery(CUevent event) {
  const std::unique_lock held = device().lock();
  return event->graph != nullptr ? CUDA_ERROR_CAPTURED_EVENT : device().state(event->last);
}

CUresult cuEventSynchronize(CUevent event) {
  std::unique_lock held = device().lock();
  return device().wait_for(held, event->last);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  const std::unique_lock held = device().lock();
  find(stream)->graph = new CUgraph_st{.streams = {find(stream)}};
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const std::unique_lock held = device().lock();
  *graph = find(stream)->graph;
  capture(find(stream), {});
  for (CUstream joined : (*graph)->streams) {
    joined->graph = nullptr;
    joined->last_captured.clear();
  }
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const std::unique_lock held = device().lock();
  *status = find(stream)->graph != nullptr ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return device().state();
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* /*id*/, CUgraph* graph,
                                const CUgraphNode** /*nodes*/,
#if CUDA_VERSION >= 13000
                                const CUgraphEdgeData** /*edges*/,
#endif
                                size_t* /*count*/) {
  *graph = stream->graph;
  return cuStreamIsCapturing(stream, status);
}

CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn release, unsigned /*count*/,
                            unsigned /*flags*/) {
  return *object = new CUuserObject_st(data, release), CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned /*count*/, unsigned /*flags*/) {
  return graph->objects.emplace_back(object), CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph, unsigned long long /*flags*/) {  // NOLINT
  return *ready = new CUgraphExec_st{*graph}, CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return delete graph, CUDA_SUCCESS; }

// Each branch has a queue as its stream would.
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  wait_for_freeing();
  std::unique_lock held = device().lock();
  stream = find(stream);
  std::map<const Item*, Items> launched;
  for (const std::shared_ptr<Item>& node : graph->items) {
    Items& own = launched[node.get()] = node->after.empty() ? stream->last : Items();
    for (const std::shared_ptr<Item>& earlier : node->after) add(own, launched.at(earlier.get()));
    if (node->awaits != nullptr) add(own, node->awaits->last);
    if (node->records != nullptr) *node->records = {own};
    if (!node->work.advance) continue;
    const auto advance = [work = node->work, objects = graph->objects]() mutable { return work.advance(); };
    own = {std::make_shared<Item>(Work{advance, node->work.blocks_queue}, own)};
    device().submit(held, node->stream == graph->streams.front() ? stream : node->stream, own.front());
  }
  stream->last = launched.at(graph->items.back().get());
  return device().state();
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
