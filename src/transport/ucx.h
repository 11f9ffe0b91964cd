#pragma once

#include <memory>
#include <vector>

#include "transport/channel.h"

namespace unisono::impl {

// A rank's UCX worker, the way to InfiniBand and RoCE. Any thread may use it.
class Ucx {
 public:
  // Loads the library. `device` restricts it to one network interface, unless the user has set UCX_NET_DEVICES.
  static std::unique_ptr<Ucx> create(int rank, const std::string& device);
  // For `unisono info`.
  static std::string describe();

  virtual ~Ucx() = default;

  [[nodiscard]] virtual std::string own_address() const = 0;
  virtual void set_addresses(std::vector<std::string> addresses) = 0;
  // It must not outlive the worker.
  virtual std::unique_ptr<Channel> open(int peer, Lane lane) = 0;
  // Begins to connect, and returns whether that is over.
  virtual bool connect(int peer) = 0;

  // UCX moves data, and answers new peers, only while someone calls it. Returns whether there was work or some is
  // pending.
  virtual bool progress() = 0;
};

}  // namespace unisono::impl
