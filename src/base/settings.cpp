#include "base/settings.h"

#include <unistd.h>

#include <cmath>
#include <limits>

#include "base/text.h"

namespace unisono::impl {
namespace {

constexpr std::array<std::string_view, 6> kTransportNames{"shm", "tcp", "ucx", "multicast", "cuda", "nccl"};
constexpr std::array<std::string_view, 3> kLogLevelNames{"off", "warn", "info"};

constexpr std::array<std::string_view, 3> kUsageNames{"off", "auto", "force"};
constexpr std::array<std::string_view, 2> kSwitchNames{"0", "1"};
constexpr std::array<std::string_view, 2> kOffOrOn{"off", "on"};
constexpr std::array<std::string_view, 2> kQuorumNames{"closed", "strict"};

// What people type to turn something off or on, or to leave the choice to the library.
constexpr std::array<std::string_view, 7> kOffWords{"0", "off", "no", "false", "none", "disable", "disabled"};
constexpr std::array<std::string_view, 6> kOnWords{"1", "on", "yes", "true", "enable", "enabled"};
constexpr std::array<std::string_view, 4> kAnyWords{"all", "any", "auto", "default"};

bool is_among(std::string_view text, std::span<const std::string_view> words) {
  return std::find(words.begin(), words.end(), lowercase(text)) != words.end();
}

// As parse_choice, where the first choice is "off", and any word for "on" stands for the choice at `on`.
size_t parse_level(std::string_view text, std::span<const std::string_view> choices, size_t on) {
  if (is_among(text, kOffWords)) return 0;
  return is_among(text, kOnWords) ? on : parse_choice(text, choices);
}

int parse_between(std::string_view text, int least, int most, std::string_view what = "a whole number") {
  const std::optional<int> number = parse_number<int>(text);
  if (!number || *number < least || *number > most) {
    fail(UNISONO_INVALID_SETTING, "expected {} from {} to {}", what, least, most);
  }
  return *number;
}

void parse_address(std::string_view text, Settings& settings) {
  constexpr size_t kLongestLocalName = 100;
  if (text.size() > 1 && text.size() <= kLongestLocalName && text.front() == '@') {
    settings.address = {std::string(text.substr(1)), std::nullopt};
    return;
  }
  const size_t colon = text.rfind(':');
  std::string_view host = trim(text.substr(0, colon));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == std::string_view::npos || host.empty() || host.find_first_of(bracketed ? "[]" : ":[]") < host.size()) {
    fail(UNISONO_INVALID_SETTING, "expected host:port, [IPv6 address]:port or @name");
  }
  settings.address = {std::string(host), uint16_t(parse_between(trim(text.substr(colon + 1)), 1, 65535, "a port"))};
}

void parse_ports(std::string_view text, Settings& settings) {
  if (is_among(text, kAnyWords)) return;
  const size_t dash = text.find_first_of("-:");
  const int first = parse_between(trim(text.substr(0, dash)), 1, 65535, "a range such as 50000-50099, of ports");
  const int last =
      dash == std::string_view::npos ? first : parse_between(trim(text.substr(dash + 1)), first, 65535, "a last port");
  settings.ports = {uint16_t(first), uint16_t(last)};
}

void read_elsewhere(std::string_view /*text*/, Settings& /*settings*/) {}

void parse_transports(std::string_view text, Settings& settings) {
  std::bitset<kTransportNames.size()> chosen;
  for (const std::string_view name : split(text, ", \t")) {
    is_among(name, kAnyWords) ? chosen.set() : chosen.set(parse_choice(name, kTransportNames));
  }
  if (chosen.none()) fail(UNISONO_INVALID_SETTING, "expected some of {}", join(kTransportNames));
  settings.transports = chosen;
}

Seconds parse_time(std::string_view text) {
  const std::map<std::string_view, Seconds> units{
      {"", 1s},      {"ms", 1ms},      {"s", 1s},         {"sec", 1s}, {"second", 1s}, {"seconds", 1s}, {"m", 1min},
      {"min", 1min}, {"minute", 1min}, {"minutes", 1min}, {"h", 1h},   {"hour", 1h},   {"hours", 1h}};
  constexpr std::array<std::string_view, 6> kNeverWords{"never", "inf", "infinite", "infinity", "none", "off"};
  const std::string lower = lowercase(text);
  if (is_among(lower, kNeverWords)) return Seconds(std::numeric_limits<double>::infinity());
  const size_t unit_start = lower.find_last_of("0123456789.") + 1;
  const std::optional<double> number = parse_number<double>(std::string_view(lower).substr(0, unit_start));
  const auto unit = units.find(trim(std::string_view(lower).substr(unit_start)));
  // Zero means "never" in some libraries and "at once" in others.
  if (!number || !(*number > 0) || unit == units.end()) {
    fail(UNISONO_INVALID_SETTING, "expected seconds above zero (90, 0.5), a time with a unit (500ms, 10min) or never");
  }
  return *number * unit->second;
}

// A bare number is refused, since tools differ in what they mean by one. So are bytes, which differ from bits only in
// letter case.
double parse_rate(std::string_view text) {
  constexpr std::array<std::string_view, 8> kUnits{"", "bit", "bits", "bit/s", "bits/s", "bps", "b/s", "be"};
  const size_t unit_start = text.find_last_of("0123456789.") + 1;
  const std::optional<double> number = parse_number<double>(text.substr(0, unit_start));
  const std::string_view unit = trim(text.substr(unit_start));
  const size_t power = unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(lowercase(unit).front());
  const bool means_bytes = (unit.ends_with("B/s") || unit.ends_with("Bps"));
  if (!number || !(*number > 0) || power == std::string_view::npos || means_bytes || !is_among(unit.substr(1), kUnits))
    fail(UNISONO_INVALID_SETTING, "expected bits per second with a unit, such as 500Mbit or 100Gbit");
  return *number * std::pow(1e3, power + 1) / 8;
}

struct Entry {
  std::string_view name;
  std::string_view fallback;
  std::string_view meaning;
  void (*parse)(std::string_view text, Settings& settings);
  bool secret = false;
};

constexpr std::array kEntries{
    Entry{"RANK", "", "This process's rank, when starting by hand.",
          [](std::string_view text, Settings& settings) { settings.rank = parse_between(text, 0, kMostRanks - 1); }},
    Entry{"WORLD_SIZE", "", "The number of ranks, when starting by hand.",
          [](std::string_view text, Settings& settings) { settings.world_size = parse_between(text, 1, kMostRanks); }},
    Entry{"UNISONO_ADDRESS", "", "Where rank 0 listens for the others: host:port, or @name on one host.",
          parse_address},
    Entry{"UNISONO_TOKEN", "", "The job's secret. Needed when the address is not loopback.",
          [](std::string_view text, Settings& settings) { settings.token = text; }, true},
    Entry{"UNISONO_JOIN", "0", "1: creating a communicator joins the job that is running already.",
          [](std::string_view text, Settings& settings) { settings.join = parse_level(text, kSwitchNames, 1) != 0; }},
    Entry{"UNISONO_TRANSPORTS", "shm,tcp,ucx,multicast,cuda,nccl", "Which paths may be used.", parse_transports},
    Entry{"UNISONO_INTERFACE", "", "Network interfaces to use, best first. Default: whichever reaches the peer.",
          [](std::string_view text, Settings& settings) {
            if (is_among(text, kAnyWords)) return;
            for (const std::string_view name : split(text, ", \t")) settings.interfaces.emplace_back(name);
          }},
    Entry{"UNISONO_LINK_SPEED", "", "This host's links together, such as 25Gbit. Default: what its interfaces report.",
          [](std::string_view text, Settings& settings) {
            if (!is_among(text, kAnyWords)) settings.link_rate = parse_rate(text);
          }},
    Entry{"UNISONO_PORTS", "", "The ports to listen on, such as 50000-50099. Default: any.", parse_ports},
    Entry{"UNISONO_ENCRYPT", "off", "on: all that passes between hosts is TLS 1.3, keyed from the job's secret.",
          [](std::string_view text, Settings& settings) { settings.encrypt = parse_level(text, kOffOrOn, 1) != 0; }},
    Entry{"UNISONO_TUNE", "", "Algorithms to use, such as all_reduce:bytes=0-64K:ranks=8-:doubling;broadcast:chain.",
          [](std::string_view text, Settings& settings) {
            if (!is_among(text, kOffWords) && !is_among(text, kAnyWords)) settings.tune = text;
          }},
    Entry{"UNISONO_KERNEL_COPY", "auto", "Copies between processes by the kernel: off, auto or force.",
          [](std::string_view text, Settings& settings) {
            settings.kernel_copy = Usage(parse_level(text, kUsageNames, size_t(Usage::automatic)));
          }},
    Entry{"UNISONO_MULTICAST", "auto", "Multicast between hosts: off, auto or force.",
          [](std::string_view text, Settings& settings) {
            settings.multicast = Usage(parse_level(text, kUsageNames, size_t(Usage::automatic)));
          }},
    Entry{"UNISONO_MULTICAST_TTL", "1", "The time to live of multicast packets; 1 passes no router.",
          [](std::string_view text, Settings& settings) { settings.multicast_ttl = parse_between(text, 1, 255); }},
    Entry{"UNISONO_REPRODUCIBLE", "1", "0 lets NCCL reduce floats, in an order of its own.",
          [](std::string_view text, Settings& settings) {
            settings.reproducible = parse_level(text, kSwitchNames, 1) != 0;
          }},
    Entry{"UNISONO_GPU_FAILURE", "",
          "Streams in a call that fails: release, or stop. Default: stop under PyTorch, and otherwise release.",
          [](std::string_view text, Settings& settings) {
            constexpr std::array<std::string_view, 2> kNames{"release", "stop"};
            if (!is_among(text, kAnyWords)) settings.gpu_failure = GpuFailure(parse_choice(text, kNames));
          }},
    Entry{"UNISONO_NCCL_LIBRARY", "", "The file of NCCL to load. Default: libnccl.so.2, wherever the program finds it.",
          [](std::string_view text, Settings& settings) {
            // The default also looks behind a drop-in of that name, which a named file does not.
            if (text != "libnccl.so.2" && !is_among(text, kAnyWords)) settings.nccl_library = text;
          }},
    Entry{"UNISONO_TRACE", "", "A file for a timeline of all calls, which Perfetto opens, or off.",
          [](std::string_view text, Settings& settings) {
            if (!is_among(text, kOffWords)) settings.trace = text;
          }},
    Entry{"UNISONO_TIMEOUT", "1800", "Seconds without progress before a call fails, or never.",
          [](std::string_view text, Settings& settings) { settings.timeout = parse_time(text); }},
    Entry{"UNISONO_HOST_TIMEOUT", "",
          "Seconds for which a host may be unreachable before it counts as lost. Default: the call's timeout.",
          [](std::string_view text, Settings& settings) {
            if (!is_among(text, kAnyWords)) settings.host_timeout = parse_time(text);
          }},
    Entry{
        "UNISONO_QUORUM", "closed", "closed: a connection that ends and cannot be reopened proves a death. strict: no.",
        [](std::string_view text, Settings& settings) { settings.quorum = Quorum(parse_choice(text, kQuorumNames)); }},
    Entry{"UNISONO_TORCH_REPLACE", "", "PyTorch's backends that Unisono stands in for: gloo,nccl. Default: none.",
          read_elsewhere},
    Entry{"UNISONO_MPI_TRANSPORT", "", "What carries the MPI drop-in's data between hosts: mpi or own.",
          read_elsewhere},
    Entry{"UNISONO_LOG", "warn", "What goes to standard error: off, warn or info.",
          [](std::string_view text, Settings& settings) {
            settings.log = lowercase(text) == "warning"
                               ? LogLevel::warn
                               : LogLevel(parse_level(text, kLogLevelNames, size_t(LogLevel::info)));
          }},
};

}  // namespace

size_t parse_choice(std::string_view text, std::span<const std::string_view> choices) {
  const auto found = std::find(choices.begin(), choices.end(), lowercase(text));
  if (found == choices.end()) fail(UNISONO_INVALID_SETTING, "{} is not one of {}", quote(text), join(choices));
  return size_t(found - choices.begin());
}

Environment process_environment() {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    const std::string_view value = trim(text.substr(equals + 1));
    if (!value.empty()) environment.emplace(text.substr(0, equals), value);
  }
  return environment;
}

Settings read_settings(const Environment& environment) {
  Settings settings;
  for (const Entry& entry : kEntries) {
    if (!entry.fallback.empty()) entry.parse(entry.fallback, settings);
    const auto found = environment.find(entry.name);
    if (found == environment.end() || (!entry.fallback.empty() && lowercase(found->second) == "default")) continue;
    try {
      entry.parse(found->second, settings);
    } catch (const Error& error) {
      std::optional<Error>& kept = entry.name.starts_with("UNISONO_") ? settings.error : settings.by_hand_error;
      const std::string earlier = kept ? std::string(kept->what()) + '\n' : "";
      kept = Error(error.status(), fmt::format("{}{}={}: {}", earlier, entry.name, quote(found->second), error.what()));
    }
  }
  if (settings.multicast == Usage::force && !settings.allows(TransportKind::multicast) && !settings.error) {
    settings.error =
        Error(UNISONO_INVALID_SETTING, "UNISONO_MULTICAST is force, but UNISONO_TRANSPORTS lacks multicast");
  }
  for (const auto& variable : environment) {
    const auto is_it = [&](const Entry& entry) { return entry.name == variable.first; };
    if (lowercase(variable.first).starts_with("unisono_") && std::none_of(kEntries.begin(), kEntries.end(), is_it)) {
      settings.unknown_names.push_back(variable.first);
    }
  }
  return settings;
}

std::string describe_shared_settings(const Settings& settings) {
  std::vector<std::string_view> transports;
  for (size_t kind = 0; kind < kTransportNames.size(); ++kind) {
    if (settings.transports[kind]) transports.push_back(kTransportNames[kind]);
  }
  std::string text = fmt::format("UNISONO_TRANSPORTS={}", join(transports, ","));
  if (settings.quorum == Quorum::strict) text += " UNISONO_QUORUM=strict";
  if (settings.encrypt) text += " UNISONO_ENCRYPT=on";
  if (!settings.reproducible) text += " UNISONO_REPRODUCIBLE=0";
  if (settings.kernel_copy != Usage::automatic)
    text += fmt::format(" UNISONO_KERNEL_COPY={}", kUsageNames[size_t(settings.kernel_copy)]);
  if (settings.multicast != Usage::automatic) {
    text += fmt::format(" UNISONO_MULTICAST={}", kUsageNames[size_t(settings.multicast)]);
  }
  if (settings.accepts_shorter) text += " accepts_shorter";
  if (settings.supplied_transport != nullptr) text += " transport";
  if (settings.enqueue_ahead) text += " enqueue_ahead";
  if (settings.joinable) text += " joinable";
  return settings.mixed_placement ? text + " mixed_placement" : text;
}

std::string describe_settings(const Environment& environment) {
  std::string table;
  for (const Entry& entry : kEntries) {
    const auto found = environment.find(entry.name);
    std::string value = entry.fallback.empty() ? "(not set)" : fmt::format("{} (default)", entry.fallback);
    if (found != environment.end()) value = entry.secret ? "(set, hidden)" : quote(found->second);
    table += fmt::format("  {:<22} {}\n  {:<22} {}\n", entry.name, value, "", entry.meaning);
  }
  const Settings settings = read_settings(environment);
  if (settings.by_hand_error)
    table += fmt::format("  Starting by hand would fail: {}\n", settings.by_hand_error->what());
  for (const std::string& name : settings.unknown_names) {
    table += fmt::format("  {} is set, but is not a setting.\n", quote(name));
  }
  return table;
}

}  // namespace unisono::impl
