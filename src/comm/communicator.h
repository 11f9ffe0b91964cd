#pragma once

#include <memory>

#include "control/monitor.h"
#include "engine/watchdog.h"
#include "paths/cuda/gpu.h"
#include "paths/shared_memory/shared_memory_path.h"

namespace unisono::impl {

// One rank's end of a communicator: it wires the layers together, and chooses each call's path.
class Communicator {
 public:
  // Collective. A failure on any rank is thrown on all.
  static std::unique_ptr<Communicator> create(Exchange& exchange, const Settings& settings, std::string_view name);

  [[nodiscard]] int rank() const { return assembly_.roster.rank; }
  [[nodiscard]] int size() const { return assembly_.roster.size(); }
  [[nodiscard]] Seconds timeout() const { return settings_.timeout; }

  // A forked child has the object, but neither its threads nor its shared memory.
  [[nodiscard]] bool inherited() const { return process_ != process_identity(); }
  void check() const;

  void run(Call& call);

  // Waits for enqueued GPU work, frees the communicator, and throws if that work failed.
  static void destroy(std::unique_ptr<Communicator> communicator);

 private:
  struct Layout;

  Communicator(Assembly assembly, const Layout& layout, Settings settings, std::string_view name);
  Path& choose_path(Call& call);
  void drive(const Call& call, Path& path);
  bool wait_for_gpu(Seconds limit);

  Settings settings_;
  Log log_;
  uint64_t process_ = process_identity();
  Assembly assembly_;
  Health health_;
  FlagPage& flag_page_;
  Lockstep lockstep_;
  SharedMemoryPath shared_memory_;
  std::unique_ptr<GpuPath> gpu_;
  Watchdog watchdog_;
  uint64_t calls_ = 0;
  Monitor monitor_;
};

}  // namespace unisono::impl
