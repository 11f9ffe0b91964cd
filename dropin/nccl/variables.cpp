#include "nccl/variables.h"

#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <set>
#include <sstream>

#include "capi/drop_ins.h"
#include "nccl/abi.h"
#include "settings.h"

namespace unisono::dropin {
namespace {

using Values = std::map<std::string, std::string>;

constexpr std::string_view kAddressMark = "NCCL_COMM_ID=";

std::string variable(const char* name) {
  const char* const value = secure_getenv(name);
  std::string text = value != nullptr ? value : "";
  std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
  return text;
}

bool is_one_of(const std::string& text, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&](const char* word) { return strcasecmp(text.c_str(), word) == 0; });
}

// A list of prefixes. A leading ^ excludes them, and then = asks for whole names.
bool is_selected(std::string_view name, std::string_view selection) {
  const bool excludes = selection.starts_with('^');
  selection.remove_prefix(excludes ? 1 : 0);
  const bool is_exact = selection.starts_with('=');
  std::istringstream items{std::string(selection.substr(is_exact ? 1 : 0))};
  for (std::string item; std::getline(items, item, ',');) {
    if (!item.empty() && (is_exact ? name == item : name.starts_with(item))) return !excludes;
  }
  return excludes;
}

struct Interfaces {
  std::set<std::string> outward;
  bool has_loopback = false;
};

Interfaces selected_interfaces() {
  const std::string selection = variable("NCCL_SOCKET_IFNAME");
  Interfaces selected;
  ifaddrs* first = nullptr;
  if (selection.empty() || getifaddrs(&first) != 0) return selected;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & IFF_UP) == 0) continue;
    if (!is_selected(entry->ifa_name, selection)) continue;
    if ((entry->ifa_flags & IFF_LOOPBACK) != 0) {
      selected.has_loopback = true;
    } else {
      selected.outward.insert(entry->ifa_name);
    }
  }
  return selected;
}

std::string join(const std::set<std::string>& names, const char* separator) {
  std::string text;
  for (const std::string& name : names) text.append(text.empty() ? "" : separator).append(name);
  return text;
}

// Unisono's own settings win.
Values translate_variables() {
  Values values;
  if (const Interfaces selected = selected_interfaces(); !selected.outward.empty())
    values["UNISONO_INTERFACE"] = join(selected.outward, ",");
  if (is_one_of(variable("NCCL_DEBUG"), {"info", "trace"})) values["UNISONO_LOG"] = "info";
  std::erase_if(values, [](const auto& entry) { return !variable(entry.first.c_str()).empty(); });
  return values;
}

class Overrides {
 public:
  explicit Overrides(const Values& given) {
    std::vector<const char*> names;
    std::vector<const char*> values;
    for (const auto& [name, value] : given) {
      names.push_back(name.c_str());
      values.push_back(value.c_str());
    }
    check(unisono_private_override(names.data(), values.data(), names.size()));
  }
  Overrides(const Overrides&) = delete;
  Overrides& operator=(const Overrides&) = delete;
  ~Overrides() { unisono_private_override(nullptr, nullptr, 0); }
};

void name_idle_variables() {
  std::set<std::string> idle;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    const bool is_honoured =
        is_one_of(name, {"NCCL_COMM_BLOCKING", "NCCL_COMM_ID", "NCCL_DEBUG", "NCCL_HOSTID", "NCCL_SOCKET_IFNAME"});
    // Images and PyTorch use these, and NCCL does not read them either.
    const bool is_not_nccls = is_one_of(name, {"NCCL_ASYNC_ERROR_HANDLING", "NCCL_BLOCKING_WAIT", "NCCL_HOME",
                                               "NCCL_INCLUDE_DIR", "NCCL_LIB_DIR", "NCCL_ROOT", "NCCL_VERSION"});
    if (name.starts_with("NCCL_") && !is_honoured && !is_not_nccls) idle.insert(name);
  }
  if (!idle.empty())
    log_line("unisono: these have no effect, except on the real NCCL between GPUs: " + join(idle, ", "));
  const Interfaces selected = selected_interfaces();
  if (!variable("NCCL_SOCKET_IFNAME").empty() && selected.outward.empty() && !selected.has_loopback)
    log_line("unisono: NCCL_SOCKET_IFNAME selects no interface that is up and has an address, so any may be used");
}

void name_idle_variables_once() {
  static std::once_flag once;
  std::call_once(once, name_idle_variables);
}

// Such ranks share no secret. With encryption, the library refuses that.
void do_without_token(Values& values, const std::string& address, int rank) {
  const std::string encrypt = variable("UNISONO_ENCRYPT");
  if (!variable("UNISONO_TOKEN").empty() || is_one_of(encrypt, {"1", "on", "yes", "true", "enable", "enabled"})) return;
  if (address.starts_with("127.") || address.starts_with("[::1]") || address.starts_with("localhost:")) return;
  values["UNISONO_TOKEN"] = address;
  if (rank == 0) log_line("unisono: whoever reaches NCCL_COMM_ID can join this job, unless UNISONO_TOKEN is set");
}

// PyTorch replays graphs without a look at the communicator, and uses a result before its watchdog has had one.
CommunicatorOptions as_in_nccl(CommunicatorOptions options) {
  const std::unique_ptr<void, int (*)(void*)> pytorch(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  options.enqueue_ahead = true;
  options.stops_streams = pytorch != nullptr;
  return options;
}

}  // namespace

void log_line(const std::string& text) {
  if (log_is_off()) return;
  // Newer glibc's fprintf writes 128 bytes at a time, and the ranks' messages would cut into each other.
  std::fputs((text + '\n').c_str(), stderr);
}

std::optional<bool> blocking_by_variable() {
  const std::string value = variable("NCCL_COMM_BLOCKING");
  return value == "0" || value == "1" ? std::optional(value == "1") : std::nullopt;
}

Id fresh_id() {
  const Interfaces selected = selected_interfaces();
  const Overrides overrides(translate_variables());
  return create_id(selected.has_loopback && selected.outward.empty() ? Reach::this_host : Reach::any_host);
}

Id id_by_variables() {
  const std::string address = variable("NCCL_COMM_ID");
  if (address.empty()) return fresh_id();
  Id id{};
  const std::string text = std::string(kAddressMark).append(address);
  if (text.size() >= sizeof id.bytes) refuse("NCCL_COMM_ID is too long to fit an id", UNISONO_INVALID_SETTING);
  std::ranges::copy(text, id.bytes);
  return id;
}

Communicator meet(const Id& id, int rank, int size, const CommunicatorOptions& options) {
  if (rank == 0) name_idle_variables_once();
  Values values = translate_variables();
  const std::string text(id.bytes, std::ranges::find(id.bytes, 0));
  if (!text.starts_with(kAddressMark)) {
    const Overrides overrides(values);
    return {id, rank, size, as_in_nccl(options)};
  }
  const std::string address = text.substr(kAddressMark.size());
  values.insert({{"RANK", std::to_string(rank)}, {"WORLD_SIZE", std::to_string(size)}, {"UNISONO_ADDRESS", address}});
  do_without_token(values, address, rank);
  const Overrides overrides(values);
  try {
    return Communicator(as_in_nccl(options));
  } catch (const Error& error) {
    throw Error(error.status(), std::string(error.what()).append("\nThe address is that in NCCL_COMM_ID."));
  }
}

std::vector<Communicator> meet_in_process(int size) {
  name_idle_variables_once();
  const Overrides overrides(translate_variables());
  return Communicator::create_all(size, as_in_nccl({}));
}

}  // namespace unisono::dropin
