#pragma once

#include "bootstrap/client.h"

namespace unisono::impl {

// Names the place where the ranks of one communicator will meet, and holds its secret, but for the token's part.
struct Invitation {
  // The ranks will meet at a local socket of rank 0's.
  static Invitation to_rank_zero(const Settings& settings);
  // They will meet at a server that this starts. `most_bytes` bounds pack().
  static Invitation to_this_process(unisono_reach reach, const Settings& settings,
                                    Seconds linger = BootstrapServer::kLinger, size_t most_bytes = sizeof(Invitation));

  // Without the zeros at its end.
  [[nodiscard]] std::string pack() const;
  // Nothing unless it comes from this version.
  static std::optional<Invitation> unpack(std::string_view bytes);

  // Throws if this process lacks the maker's token or encryption. It has no addresses if it is for another host.
  [[nodiscard]] BootstrapPlace place(const Settings& settings) const;
  // The first rank to ask in the maker's process takes the server over, and so keeps it until all are served.
  [[nodiscard]] std::unique_ptr<BootstrapServer> take_server() const;

  uint64_t protocol;
  Secret secret;
  uint32_t token_check;
  uint16_t is_encrypted;
  uint16_t is_served;
  Doorway doorway;
};

}  // namespace unisono::impl
