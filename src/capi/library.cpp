// The entry points that need no communicator.

#include "bootstrap/launchers/launcher.h"
#include "capi/boundary.h"
#include "memory/heap.h"
#include "reduce/reduce.h"
#include "route/prediction.h"

namespace unisono::impl {
namespace {

// Of a fixed size, so that storing "out of memory" cannot fail.
thread_local std::array<char, 4096> last_error;

std::string describe_interfaces() {
  std::string text = "loopback";
  for (const Interface& interface : list_interfaces({})) {
    const std::string endpoint = Address(interface.address, 0).to_string();
    text += fmt::format("; {} {}", interface.name, endpoint.substr(0, endpoint.rfind(':')));
  }
  return text;
}

std::string describe_library(const Environment& environment) {
  std::string text = fmt::format("Unisono {}\n\nFound\n", unisono_version());
  const auto add = [&](const char* name, const std::string& found) {
    text += fmt::format("  {:<22} {}\n", name, found);
  };
  add("CPU", fmt::format("{} usable cores, {} kernels, {} MiB of last-level cache", usable_cpus().count(),
                         instruction_set(), last_level_cache_bytes() / kMiB));
  add("CUDA", describe_gpus());
  add("NCCL", describe_nccl(read_settings(environment)));
  add("Network", describe_interfaces());
  add("UCX", Ucx::describe());
  add("PMIx", describe_pmix());
  return text + "\nSettings\n" + describe_settings(environment);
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
    auto& report = per_thread<std::string, struct Info>();
    required(text, "text") = "";
    const Environment environment = process_environment();
    report = describe_library(environment);
    *text = report.c_str();
    const Settings settings = read_settings(environment);
    if (settings.error) throw Error(*settings.error);
    std::ignore = Tuning(settings.tune);
    std::ignore = list_interfaces(settings.interfaces);
  });
}

unisono_status unisono_plan(const unisono_scenario* scenario, const char** text) {
  return guarded(__func__, [&] {
    auto& report = per_thread<std::string, struct Prediction>();
    required(text, "text") = "";
    const Settings settings = read_settings(process_environment());
    if (settings.error) throw Error(*settings.error);
    report = predict(read_options(&required(scenario, "the scenario")), settings);
    *text = report.c_str();
  });
}

unisono_status unisono_alloc(size_t bytes, void** memory) {
  return guarded(__func__, [&] {
    required(memory, "memory") = nullptr;
    *memory = Heap::allocate(bytes);
  });
}

unisono_status unisono_free(void* memory) {
  return guarded(__func__, [&] {
    if (memory != nullptr) Heap::free(static_cast<std::byte*>(memory));
  });
}
