// Facts about this process, and where it runs.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <thread>

#include "base/per_thread.h"
#include "base/time.h"

namespace unisono::impl {

std::string host_name();

// Equal for processes under one running kernel, whatever their containers and host names.
uint64_t machine_identity();

// Equal for processes that see the same local sockets.
uint64_t network_identity();

// Random, so that it tells processes apart across pid namespaces. A forked child gets a new one.
const std::atomic<uint64_t>& process_identity();

// What `read` returned to this thread within the last second, for facts that are slow to read and seldom change. Each
// lambda has a memory of its own.
template <class Read>
auto recent_value(const Read& read) {
  auto& [value, process, time] = per_thread<std::tuple<decltype(read()), uint64_t, Clock::time_point>, Read>();
  if (process != process_identity() || Clock::now() - time > 1s) {
    value = read();
    process = process_identity();
    time = Clock::now();
  }
  return value;
}

uint64_t random_word();

// What `ulimit -n` shows.
size_t descriptor_limit();

// Laid out as an iovec, which the kernel reads when a copy begins. Until then another process may change it.
struct RemoteRange {
  std::atomic<uintptr_t> address;
  std::atomic<size_t> bytes;
};

// Both return whether all was copied. The kernel allows them only where it would allow a debugger.
bool read_process(int64_t pid, uintptr_t address, std::span<std::byte> to);
bool write_process(int64_t pid, const RemoteRange& target, std::span<const std::byte> from);

// Starts a thread that takes no signals, so that they reach the program's own threads.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace unisono::impl
