#pragma once

#include <map>
#include <mutex>

#include "engine/path.h"
#include "membership/membership.h"
#include "os/json_array_file.h"

namespace unisono::impl {

// Writes one rank's calls to UNISONO_TRACE, in the trace event format of Chrome and Perfetto, and to NVTX. It watches a
// call by standing in for its path, so without a trace no code of it runs.
class Tracer {
 public:
  Tracer(const std::string& file, const Membership& membership, Log log);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  // Any thread may call these.
  Path& follow(Path& path);
  void note_message(const Call& call, Seconds began, bool failed);
  void flush();

  // By the wall clock, so that hosts line up as well as their clocks do.
  static Seconds now() { return std::chrono::system_clock::now().time_since_epoch(); }

 private:
  class Follower;

  void add(const std::string& event);

  std::shared_ptr<JsonArrayFile> file_;
  const Membership& membership_;
  Log log_;
  std::string track_;
  std::mutex mutex_;
  std::map<Path*, std::unique_ptr<Path>> followers_;
  std::string unwritten_;
  std::mutex file_mutex_;
  bool warned_ = false;
};

}  // namespace unisono::impl
