// Results and messages, and the functions that can only refuse.

#include <strings.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "nccl/comm.h"

namespace unisono::dropin {
namespace {

// NCCL keeps one for the process, and PyTorch reads it on another thread than the one that failed.
struct LastError {
  std::mutex mutex;
  std::string text;
};

LastError& last_error() {
  static auto& kept = *new LastError;
  return kept;
}

Result result_for(unisono_status status) {
  switch (status) {
    case UNISONO_INVALID_ARGUMENT: return Result::invalid_argument;
    case UNISONO_INVALID_SETTING:
    case UNISONO_UNSUPPORTED:
    case UNISONO_MISMATCH: return Result::invalid_usage;
    case UNISONO_OUT_OF_MEMORY:
    case UNISONO_SYSTEM_ERROR: return Result::system_error;
    case UNISONO_CUDA_ERROR: return Result::cuda_error;
    case UNISONO_RANK_LOST:
    case UNISONO_TIMED_OUT:
    case UNISONO_ABORTED: return Result::remote_error;
    default: return Result::internal_error;
  }
}

bool log_is_off() {
  const char* const level = secure_getenv("UNISONO_LOG");
  constexpr std::array kOffWords{"0", "off", "no", "false", "disable"};  // Also inside "none" and "disabled".
  return level != nullptr &&
         std::ranges::any_of(kOffWords, [&](const char* word) { return strcasestr(level, word) != nullptr; });
}

// Most programs print only the result's name, so the message goes to the log too.
void keep(const char* message) {
  const std::scoped_lock lock(last_error().mutex);
  if (std::exchange(last_error().text, message) == message) return;
  if (log_is_off()) return;
  // Newer glibc's fprintf writes 128 bytes at a time, and the ranks' messages would cut into each other.
  std::fputs((last_error().text + '\n').c_str(), stderr);
}

Result lacks(const char* function) {
  return guarded([&] { refuse(std::string(function) + " has no counterpart in Unisono", UNISONO_UNSUPPORTED); });
}

template <class Nothing>
Nothing lacks(const char* function, Nothing nothing) {
  lacks(function);
  return nothing;
}

}  // namespace

Result remember_error() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    keep(error.what());
    return result_for(error.status());
  } catch (const std::exception& error) {
    keep(error.what());
    return Result::internal_error;
  }
}

// By this the library tells the drop-in from the real NCCL.
extern "C" UNISONO_API const int unisono_nccl_drop_in = 1;

NCCL_FUNCTION(Result, ncclGetVersion, int* version) {
  return guarded([&] { required(version, "version") = kNcclVersion; });
}

NCCL_FUNCTION(const char*, ncclGetErrorString, Result result) {
  constexpr std::array kTexts{"no error",
                              "CUDA failed",
                              "the system failed",
                              "internal error",
                              "invalid argument",
                              "invalid usage",
                              "another rank failed, or is late",
                              "still in progress"};
  return unsigned(result) < kTexts.size() ? kTexts.at(unsigned(result)) : "unknown result";
}

NCCL_FUNCTION(const char*, ncclGetLastError, Comm* /*comm*/) {
  thread_local std::string copy;
  const std::scoped_lock lock(last_error().mutex);
  copy = last_error().text;
  return copy.c_str();
}

// The log's setting is read anew at each message.
NCCL_FUNCTION(void, ncclResetDebugInit) {}
NCCL_FUNCTION(void, ncclResetDebugInitInternal) {}

NCCL_FUNCTION(Result, ncclGroupSimulateEnd, void* /*estimate*/) {
  unisono_group_cancel();
  if (unisono_group_depth() == 0) group = {};
  return lacks(__func__);
}

// The device API.

struct Team {
  int size;
  int rank;
  int stride;
};

NCCL_FUNCTION(Result, ncclDevCommCreate, Comm* /*comm*/, const void* /*needs*/, void* /*result*/) {
  return lacks(__func__);
}

NCCL_FUNCTION(Result, ncclDevCommDestroy, Comm* comm, const void* on_device) {
  FORWARD_IF_FOREIGN(comm, ncclDevCommDestroy, comm, on_device)
  return lacks(__func__);
}

NCCL_FUNCTION(Team, ncclTeamWorld, Comm* comm) {
  FORWARD_IF_FOREIGN(comm, ncclTeamWorld, comm)
  return lacks(__func__, Team{});
}

NCCL_FUNCTION(Team, ncclTeamLsa, Comm* comm) {
  FORWARD_IF_FOREIGN(comm, ncclTeamLsa, comm)
  return lacks(__func__, Team{});
}

NCCL_FUNCTION(Team, ncclTeamRail, Comm* comm) {
  FORWARD_IF_FOREIGN(comm, ncclTeamRail, comm)
  return lacks(__func__, Team{});
}

// These read none of their arguments.
NCCL_FUNCTION(int, ncclTeamRankToWorld) { return lacks(__func__, -1); }
NCCL_FUNCTION(int, ncclTeamRankToLsa) { return lacks(__func__, -1); }
NCCL_FUNCTION(int, ncclLLA2ACalcSlots) { return lacks(__func__, -1); }
NCCL_FUNCTION(Result, ncclLLA2ACreateRequirement) { return lacks(__func__); }
NCCL_FUNCTION(Result, ncclLsaBarrierCreateRequirement) { return lacks(__func__); }
NCCL_FUNCTION(Result, ncclGinBarrierCreateRequirement) { return lacks(__func__); }

}  // namespace unisono::dropin
