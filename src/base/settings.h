// Every environment variable that the library reads as a setting. Launchers' own variables are in bootstrap/.
#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/time.h"

struct unisono_transport;

namespace unisono::impl {

inline constexpr int kMostRanks = 16384;

enum class TransportKind { shm, tcp, ucx, multicast, cuda, nccl };

// A host and port, or (with no port) the name of a socket that only this host sees.
struct BootstrapAddress {
  std::string host;
  std::optional<uint16_t> port;
};

// The ports on which a listener may choose. All zero: any.
struct PortRange {
  uint16_t first = 0;
  uint16_t last = 0;
};

enum class Usage { off, automatic, force };

// Whether a connection that is closed and cannot be reopened proves a death.
enum class Quorum { closed, strict };

// What becomes of the streams that are in a call when it fails.
enum class GpuFailure { release, stop };

struct IdleHook {
  unisono_idle_function function = nullptr;
  void* context = nullptr;
  Seconds interval = 250us;  // The longest time between two calls.
};

struct Settings {
  std::optional<int> rank;
  std::optional<int> world_size;
  std::optional<BootstrapAddress> address;
  std::string token;
  bool join = false;
  std::bitset<6> transports;
  std::vector<std::string> interfaces;
  PortRange ports;
  bool encrypt = false;
  std::optional<double> link_rate;  // Bytes per second.
  std::string tune;                 // Read by plans/tuning.h, which knows the algorithms.
  Seconds timeout{};
  std::optional<Seconds> host_timeout;
  Quorum quorum = Quorum::closed;
  LogLevel log = LogLevel::warn;
  bool reproducible = true;
  std::optional<GpuFailure> gpu_failure;
  std::string nccl_library;
  Usage multicast = Usage::automatic;
  Usage kernel_copy = Usage::automatic;
  int multicast_ttl = 1;
  std::string trace;

  // From the communicator's options.
  bool mixed_placement = false;
  bool joinable = false;
  bool enqueue_ahead = false;
  bool accepts_shorter = false;
  const unisono_transport* supplied_transport = nullptr;  // Valid only during set-up.
  IdleHook idle;

  // A bad value leaves its default in place and is kept here, so that the rank can still meet the others and tell them.
  std::optional<Error> error;
  // Other programs use the names RANK and WORLD_SIZE too, so a bad value there counts only when starting by hand.
  std::optional<Error> by_hand_error;
  std::vector<std::string> unknown_names;

  [[nodiscard]] bool allows(TransportKind kind) const { return transports[size_t(kind)]; }
};

// Values are trimmed, and empty ones are left out.
using Environment = std::map<std::string, std::string, std::less<>>;

// The place of `text` among `choices`, in any letter case.
size_t parse_choice(std::string_view text, std::span<const std::string_view> choices);

Environment process_environment();
Settings read_settings(const Environment& environment);

// In one spelling, for ranks to compare.
std::string describe_shared_settings(const Settings& settings);

// The table that `unisono info` prints.
std::string describe_settings(const Environment& environment);

}  // namespace unisono::impl
