#pragma once

#include <future>

#include "os/address.h"
#include "os/patience.h"

namespace unisono::impl {

// Follows a host's name, which may not be known yet, or may move, as a pod's does. The name server is asked on another
// thread, since it can take long and cannot be interrupted.
class HostLookup {
 public:
  HostLookup(std::string host, uint16_t port);

  // Never waits. It asks again if the last answer is old.
  void advance();
  // For the first answer, or until the timeout.
  void wait(const Patience& patience);

  [[nodiscard]] bool is_literal() const { return is_literal_; }
  // The last that were found.
  [[nodiscard]] const std::vector<Address>& addresses() const { return addresses_; }
  // Why there are none.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  struct Answer {
    std::vector<Address> addresses;
    std::string problem;
  };

  std::string host_;
  uint16_t port_;
  bool is_literal_ = false;
  std::vector<Address> addresses_;
  std::string problem_;
  std::shared_future<Answer> pending_;
  int answers_ = 0;
  Stopwatch since_answer_;
};

}  // namespace unisono::impl
