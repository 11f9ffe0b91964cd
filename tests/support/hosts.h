#pragma once

#include "support/job.h"

namespace unisono::testing {

// Hosts made of network namespaces on a bridge, which nothing leaves. Host h has eth0 with 10.77.0.(h+1) or
// fd77::(h+1).
class Hosts {
 public:
  // Runs `body` in a process of its own. Skips the test where namespaces cannot be made.
  static void run(int count, bool ipv6, const std::function<void(const Hosts& hosts)>& body);

  // Moves the calling thread.
  void enter(int host) const;
  // Runs a shell command, which must succeed.
  void configure(int host, const std::string& command) const;

  // Host h hangs on its device port(h).
  void configure_bridge(const std::string& command) const;

  // Cuts or mends the link at the bridge, so that the host notices nothing.
  void set_connected(int host, bool connected) const;

  // Starts rank r by hand on host host_of[r]. Returns the exit statuses.
  [[nodiscard]] std::vector<int> start(const std::vector<int>& host_of,
                                       const std::function<void(int rank)>& body) const;
  void run_ranks(const std::vector<int>& host_of, const RankBody& body) const;

 private:
  Hosts(int count, bool ipv6);
  [[nodiscard]] std::string address_of(int host) const;

  bool ipv6_;
  int hub_;
  std::vector<int> namespaces_;
};

}  // namespace unisono::testing
