#pragma once

#include "bootstrap/invitation.h"

namespace unisono::impl {

// Where newcomers find a running job: at one local socket, or at the same port on each of its hosts.
struct Entrance {
  // Both are where the job's first ranks met.
  static Entrance by_id(const unisono_id& id, const Settings& settings);
  static Entrance by_address(Settings settings);
  // For a job whose ranks met through a launcher, a store or an all-gather. It has no port yet.
  static Entrance anywhere(const Settings& settings);
  static Entrance by_invitation(const Invitation& invitation, const Settings& settings);

  [[nodiscard]] bool is_local() const { return own_addresses.front().family() == AF_UNIX; }

  Invitation invitation;
  Secret secret;
  NetworkRules rules;
  std::vector<Address> own_addresses;  // At which a member listens.
  std::vector<Address> addresses;
  std::function<void(BootstrapPlace& place)> refresh;  // Follows a host's name.
};

}  // namespace unisono::impl
