#include "paths/cuda/driver.h"

namespace unisono::impl {

const Driver& driver() {
  static const Driver functions = [] {
    const Library library("libcuda.so.1");
    Driver found{};
    UNISONO_DRIVER_FUNCTIONS(UNISONO_FIND_FUNCTION)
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

ContextScope::ContextScope(CUcontext context) {
  CUcontext current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "get the current context");
  pushed_ = current != context;
  if (pushed_) check(driver().cuCtxPushCurrent(context), "make the buffers' context current");
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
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

void record(CUevent event, CUstream stream) { check(driver().cuEventRecord(event, stream), "record an event"); }

void wait_on(CUstream stream, CUevent event) {
  check(driver().cuStreamWaitEvent(stream, event, CU_EVENT_WAIT_DEFAULT), "make a stream wait for an event");
}

void copy_on(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  check(driver().cuMemcpyAsync(to, from, bytes, stream), "enqueue a copy");
}

}  // namespace unisono::impl
