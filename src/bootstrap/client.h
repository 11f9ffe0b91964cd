#pragma once

#include <memory>

#include "bootstrap/exchange.h"
#include "bootstrap/server.h"
#include "bootstrap/tree.h"

namespace unisono::impl {

struct BootstrapPlace {
  std::vector<Address> addresses;           // Tried in turn.
  std::optional<Address> listen;            // Where rank 0 starts the server, unless one runs already.
  std::unique_ptr<BootstrapServer> server;  // One that runs in this process.
  Secret secret{};
};

// An exchange through a BootstrapServer.
class BootstrapClient final : public Exchange {
 public:
  BootstrapClient(int rank, int size, BootstrapPlace place, const Patience& patience, Log log);
  [[nodiscard]] Secret secret() const override { return secret_; }

 private:
  std::vector<std::string> trade(std::string_view mine) override;
  std::string ask_server(std::string_view message);
  Socket reach(const BootstrapPlace& place, Log log);

  Patience patience_;
  Secret secret_;
  std::unique_ptr<BootstrapServer> server_;
  std::optional<MessageStream> stream_;
  std::optional<BootstrapTree> tree_;
};

}  // namespace unisono::impl
