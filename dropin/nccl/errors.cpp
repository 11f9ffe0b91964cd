// Results and messages.

#include <mutex>

#include "nccl/comm.h"
#include "nccl/variables.h"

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

// Most programs print only the result's name, so the message goes to the log too.
void keep(const char* message) {
  const std::scoped_lock lock(last_error().mutex);
  if (std::exchange(last_error().text, message) != message) log_line(message);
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
                              "still in progress",
                              "timed out"};
  return unsigned(result) < kTexts.size() ? kTexts.at(unsigned(result)) : "unknown result";
}

NCCL_FUNCTION(const char*, ncclGetLastError, Comm* /*comm*/) {
  auto& copy = impl::per_thread<std::string, struct CopyOfError>();
  const std::scoped_lock lock(last_error().mutex);
  copy = last_error().text;
  return copy.c_str();
}

// The log's setting is read anew at each message.
NCCL_FUNCTION(void, ncclResetDebugInit) {}
NCCL_FUNCTION(void, ncclResetDebugInitInternal) {}

}  // namespace unisono::dropin
