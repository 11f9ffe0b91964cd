#pragma once

#include "control/network.h"
#include "transport/ring_channel.h"

namespace unisono::impl {

// One lane's channels to all ranks, opened on first use: shared memory inside the host, and the network beyond it.
class Channels {
 public:
  Channels(const Roster& roster, Rings rings, Network* network, Lane lane)
      : roster_(roster), rings_(rings), network_(network), lane_(lane), channels_(roster.size()) {}

  Channel& to(int peer) {
    std::unique_ptr<Channel>& channel = channels_[peer];
    if (!channel) {
      const int seat = roster_.seat_of(peer);
      channel = seat >= 0 ? rings_.open(seat, lane_) : network_->open(peer, lane_);
    }
    return *channel;
  }

  [[nodiscard]] std::string problem(int peer) const { return channels_[peer] ? channels_[peer]->problem() : ""; }

  bool delivered() {
    return std::all_of(channels_.begin(), channels_.end(),
                       [](const auto& channel) { return !channel || channel->delivered(); });
  }

 private:
  const Roster& roster_;
  Rings rings_;
  Network* network_;
  Lane lane_;
  std::vector<std::unique_ptr<Channel>> channels_;
};

}  // namespace unisono::impl
