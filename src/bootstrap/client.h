#pragma once

#include <memory>

#include "bootstrap/exchange.h"
#include "bootstrap/server.h"
#include "bootstrap/token.h"
#include "bootstrap/tree.h"

namespace unisono::impl {

struct BootstrapPlace {
  // What it means if no server is found there.
  enum class Absence {
    early,     // Rank 0 has yet to start one.
    final,     // One ran before the place was made known.
    outdated,  // The place may be an earlier attempt's, and another program may have its port by now.
  };

  std::vector<Address> addresses;
  std::optional<Address> listen;            // Where rank 0 starts the server, unless one runs already.
  std::unique_ptr<BootstrapServer> server;  // One that runs in this process.
  Secret secret{};
  Secret token{};  // For the ranks to compare, since the server may have been started without one.
  SetUpRules rules;
  Absence absence = Absence::early;
  // Called between tries. It may change the addresses, the secret and the problem.
  std::function<void(BootstrapPlace& place)> refresh;
  std::string problem;  // Why there are no addresses.
};

// An exchange through a BootstrapServer.
class BootstrapClient final : public Exchange {
 public:
  BootstrapClient(int rank, int size, BootstrapPlace place, const Patience& patience, Log log);
  [[nodiscard]] Secret secret() const override { return with_token(place_.secret, place_.token); }
  [[nodiscard]] Seconds round_trip() const override { return round_trip_; }

 private:
  std::vector<std::string> trade(std::string_view mine) override;
  void start_server(const Address& address);
  TreeNode reach();
  void judge(const std::optional<Dialer>& dialer);

  BootstrapPlace place_;
  Patience patience_;
  Log log_;
  Stopwatch stopwatch_;
  Seconds round_trip_{};
  bool warned_ = false;
  std::optional<TreeNode> node_;  // After the place, so that it hangs up before the server waits for that.
};

}  // namespace unisono::impl
