// A model of one process's GPU, on which the library's GPU paths run without one. It keeps what can make them deadlock,
// as measured on an H100 or H200 with CUDA 13:
//
// - Streams share CUDA_DEVICE_MAX_CONNECTIONS hardware queues. A busy stream has one to itself while there is one.
// - A queue stands still while its first item waits for a word, or for earlier work of its stream. A kernel that is
//   running, and an event, hold up nothing.
// - A queue takes 1,024 items, and then the caller blocks.
// - Freeing, unpinning, closing an IPC handle and loading a module wait for all that is enqueued. Meanwhile other
//   threads cannot launch, copy, allocate or pin, nor make, record or destroy streams and events. They can enqueue
//   waits and writes of words, ask questions, open IPC handles and map virtual memory.
//
// That others are held up was measured for freeing and closing, and is assumed for unpinning and loading.
// It also assumes that destroying a stream waits while another thread synchronizes with the whole device.
//
// The queues take their turns in a random order, with random pauses.
#pragma once

#include <cuda.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace unisono::gpu_model {

struct Work {
  std::function<bool()> advance;  // Returns whether it is done. A graph runs a copy.
  bool blocks_queue = true;
};

struct Item;
using Items = std::vector<std::shared_ptr<Item>>;

// Runs after the stream's earlier work. With `order`, also after that, and takes its place.
void enqueue(CUstream stream, Work work, Items* order = nullptr);
void enqueue_once(CUstream stream, std::function<void()> action);
void join(CUstream waiter, CUstream awaited);
CUresult synchronize(CUstream stream);
CUresult synchronize_device();
CUresult synchronize_for_freeing();
void wait_for_freeing();
void fail_context();

CUcontext current_context();
CUcontext primary_context();
bool is_known_memory(const void* pointer);
// For the thread that runs the queues.
void run_kernel(const std::string& name, const void* arguments, unsigned tasks = 1);

}  // namespace unisono::gpu_model
