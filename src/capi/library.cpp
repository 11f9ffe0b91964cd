// The entry points that need no communicator.

#include "capi/boundary.h"

namespace unisono::impl {
namespace {

// Of a fixed size, so that storing "out of memory" cannot fail.
thread_local std::array<char, 4096> last_error;

std::string describe_library(const Environment& environment) {
  return fmt::format(
      "Unisono {}\n\nFound\n  {:<20} {} usable cores, {} kernels, {} MiB of last-level cache\n  {:<20} "
      "{}\n\nSettings\n{}",
      unisono_version(), "CPU", usable_cpus().count(), instruction_set(), last_level_cache_bytes() / kMiB, "CUDA",
      describe_gpus(), describe_settings(environment));
}

}  // namespace

unisono_status remember_error(const char* function) noexcept {
  try {
    const Error error = current_error();
    // A mistake in the arguments belongs to one function. Other failures name their own call.
    const bool local = error.status() == UNISONO_INVALID_ARGUMENT;
    std::snprintf(last_error.data(), last_error.size(), "%s: %s", local ? function : "unisono", error.what());
    return error.status();
  } catch (...) {
    std::snprintf(last_error.data(), last_error.size(), "unisono: out of host memory");
    return UNISONO_OUT_OF_MEMORY;
  }
}

}  // namespace unisono::impl

using namespace unisono::impl;

const char* unisono_last_error() { return last_error.data(); }

const char* unisono_version() { return UNISONO_VERSION_TEXT; }

size_t unisono_type_size(unisono_type type) { return is_type(type) ? kTypes[type].size : 0; }

const char* unisono_type_name(unisono_type type) { return is_type(type) ? kTypes[type].name : nullptr; }

const char* unisono_op_name(unisono_op op) { return is_builtin(op) ? kOpNames[op] : nullptr; }

unisono_status unisono_info(const char** text) {
  return guarded(__func__, [&] {
    thread_local std::string report;
    required(text, "text") = "";
    const Environment environment = process_environment();
    report = describe_library(environment);
    *text = report.c_str();
    if (const std::optional<Error> error = read_settings(environment).error) throw Error(*error);
  });
}
