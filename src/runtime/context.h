#pragma once

#include "base/weak_cache.h"
#include "os/json_array_file.h"
#include "runtime/monitor.h"
#include "runtime/progress_thread.h"

namespace unisono::impl {

// All that the communicators of a process share: its two threads, its listener and connections, and the memory of other
// processes that it has mapped. It is made on first use, and goes with the last communicator. A forked child starts
// with none.
class Context {
 public:
  // Sockets and threads belong to a network namespace, so a process that is in several has one for each.
  static std::shared_ptr<Context> of_this_thread();

  // Ranks that are threads of one process get one mapping of a region, and so agree on its addresses.
  WeakCache<uint64_t, const Region> regions;
  WeakCache<std::string, JsonArrayFile> trace_files;
  ProgressThread progress;
  Monitor monitor;
};

}  // namespace unisono::impl
