#pragma once

#include <memory>

#include "control/exchange.h"
#include "control/meeting_relay.h"
#include "control/meeting_server.h"

namespace unisono::impl {

struct MeetingPlace {
  std::vector<Address> addresses;         // Tried in turn.
  std::optional<Address> listen;          // Where rank 0 starts the server, unless one runs already.
  std::unique_ptr<MeetingServer> server;  // One that runs in this process.
  Secret secret{};
};

// An exchange through a MeetingServer.
class Meeting final : public Exchange {
 public:
  Meeting(int rank, int size, MeetingPlace place, Seconds timeout, Log log);
  [[nodiscard]] Secret secret() const override { return secret_; }

 private:
  std::vector<std::string> trade(std::string_view mine) override;
  std::string ask_server(std::string_view message);
  Socket reach(const MeetingPlace& place, Log log);

  Seconds timeout_;
  Secret secret_;
  std::unique_ptr<MeetingServer> server_;
  std::optional<MessageStream> stream_;
  std::optional<MeetingRelay> relay_;
};

}  // namespace unisono::impl
