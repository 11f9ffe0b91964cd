#include "transport/ucx/api.h"

#include <unistd.h>

#include <array>
#include <csignal>

#include "base/bytes.h"
#include "transport/ucx.h"

namespace unisono::impl {
namespace {

ucs_log_func_rc_t log_to_standard_error(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                        ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                                        const char* format, va_list arguments) {
  std::array<char, kKiB> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  // Unlike fprintf it writes the line at once, and unlike fmt it cannot throw into UCX.
  if (level <= UCS_LOG_LEVEL_ERROR) dprintf(STDERR_FILENO, "unisono: UCX: %s\n", text.data());
  return UCS_LOG_FUNC_RC_STOP;
}

std::array<sighandler_t, 32> signal_handlers() {
  std::array<sighandler_t, 32> handlers{};
  for (int signal = 1; signal < std::ssize(handlers); ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    handlers[signal] = action.sa_handler;
  }
  return handlers;
}

}  // namespace

const UcxApi& ucx_api() {
  static const UcxApi functions = [] {
    const bool ours_alone = !LibraryWatch("libucs.so").loaded();
    const std::array before = signal_handlers();
    const Library library("libucp.so.0");
    UcxApi found{};
    UNISONO_UCX_FUNCTIONS(UNISONO_FIND_FUNCTION)
    // UCX takes over SIGHUP, SIGSEGV and others as it is loaded. They are the program's.
    const std::array after = signal_handlers();
    for (int signal = 1; signal < std::ssize(after) && secure_getenv("UCX_HANDLE_ERRORS") == nullptr; ++signal) {
      if (after[signal] != before[signal]) found.ucs_debug_disable_signal(signal);
    }
    // Left alone, UCX logs to standard output.
    if (ours_alone && secure_getenv("UCX_LOG_LEVEL") == nullptr) found.ucs_log_push_handler(log_to_standard_error);
    return found;
  }();
  return functions;
}

std::string Ucx::describe() {
  try {
    return ucx_api().ucp_get_version_string();
  } catch (const Error& error) {
    return fmt::format("not found ({})", error.what());
  }
}

}  // namespace unisono::impl
