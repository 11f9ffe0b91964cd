#include "cuda/driver/driver.h"

#include <optional>

namespace unisono::impl {

const Driver& driver() {
  static const Driver functions = [] {
    const Library library("libcuda.so.1");
    Driver found{};
    UNISONO_DRIVER_FUNCTIONS(UNISONO_FIND_FUNCTION)
    UNISONO_NEWER_DRIVER_FUNCTIONS(UNISONO_FIND_FUNCTION)
    return found;
  }();
  return functions;
}

void fail_cuda(CUresult result, const char* action) {
  const char* text = nullptr;
  driver().cuGetErrorString(result, &text);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? UNISONO_OUT_OF_MEMORY : UNISONO_CUDA_ERROR, "CUDA cannot {}: {} ({})",
       action, text != nullptr ? text : "unknown error", int(result));
}

ContextIdentity ContextIdentity::current() {
  ContextIdentity context;
  check(driver().cuCtxGetCurrent(&context.handle), "get the current context");
  check(driver().cuCtxGetId(context.handle, &context.id), "identify the context");
  return context;
}

bool ContextIdentity::alive() const {
  decltype(id) present = 0;
  return driver().cuCtxGetId(handle, &present) == CUDA_SUCCESS && present == id;
}

ContextScope::ContextScope(void* context) {
  CUcontext current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "get the current context");
  pushed_ = current != context;
  if (pushed_) check(driver().cuCtxPushCurrent(static_cast<CUcontext>(context)), "make the buffers' context current");
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

ContextScope::~ContextScope() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

Steps in_context(void* context, Steps steps, std::function<bool()> is_waiting) {
  const auto advance = [&] {
    if (is_waiting && is_waiting()) return Progress::stuck;
    const ContextScope scope(context);
    return steps.advance();
  };
  for (Progress progress = advance(); progress != Progress::done; progress = advance()) co_yield progress;
}

namespace {
thread_local bool stale = false;
}  // namespace

bool handles_are_stale() { return stale; }

void destroy_in(const ContextIdentity& context, const std::function<void()>& destroy) noexcept {
  std::optional<ContextScope> scope;
  try {
    if (context.alive()) scope.emplace(context.handle);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an unusable context counts as gone.
  }
  const bool before = std::exchange(stale, !scope);
  destroy();
  stale = before;
}

Event create_event() {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  return Event(event);
}

Stream create_stream() {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return Stream(stream);
}

DeviceMemory allocate_device_memory(size_t bytes) {
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, bytes), "allocate device memory");
  return DeviceMemory(pointer_to(address));
}

void record(CUevent event, CUstream stream, bool external) {
  check(driver().cuEventRecordWithFlags(event, stream, external ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT),
        "record an event");
}

void wait_on(CUstream stream, CUevent event, bool external) {
  check(driver().cuStreamWaitEvent(stream, event, external ? CU_EVENT_WAIT_EXTERNAL : CU_EVENT_WAIT_DEFAULT),
        "make a stream wait for an event");
}

Steps completion_of(CUevent event) {
  CUresult result = driver().cuEventQuery(event);
  for (; result == CUDA_ERROR_NOT_READY; result = driver().cuEventQuery(event)) co_yield Progress::stuck;
  check(result, "complete the call");
}

bool is_complete(CUevent event) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver().cuThreadExchangeStreamCaptureMode(&mode);
  const CUresult result = driver().cuEventQuery(event);
  driver().cuThreadExchangeStreamCaptureMode(&mode);
  return result != CUDA_ERROR_NOT_READY;
}

void copy_on(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  check(driver().cuMemcpyAsync(to, from, bytes, stream), "enqueue a copy");
}

uint64_t identity_of(CUstream stream) {
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type.
  check(driver().cuStreamGetId(stream, &id), "identify the stream");
  return id;
}

void keep_with_graph(CUstream stream, std::shared_ptr<void> resource) {
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
#if CUDA_VERSION >= 13000
  check(driver().cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr), "find the graph");
#else
  check(driver().cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, nullptr, nullptr), "find the graph");
#endif
  auto kept = std::make_unique<std::shared_ptr<void>>(std::move(resource));
  const auto release = [](void* own) { delete static_cast<std::shared_ptr<void>*>(own); };
  CUuserObject object = nullptr;
  check(driver().cuUserObjectCreate(&object, kept.get(), release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "create an object for a graph");
  std::ignore = kept.release();
  check(driver().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), "give an object to a graph");
}

}  // namespace unisono::impl
