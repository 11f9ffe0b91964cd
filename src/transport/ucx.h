#pragma once

#include <memory>
#include <optional>

#include "transport/wire.h"

namespace unisono::impl {

// A UCX worker, the way to InfiniBand and RoCE. Any thread may use it. Workers know each other by their identities.
class Ucx {
 public:
  // Loads the library. `devices` is a list with commas that restricts it, unless the user has set UCX_NET_DEVICES.
  static std::unique_ptr<Ucx> create(int64_t identity, const std::string& devices);
  // UCX 1.13 aborts the process if a worker is destroyed while a peer vanishes in the middle of connecting. So one that
  // has ever lost a peer is only set aside, and the next create() takes it over.
  static void destroy(std::unique_ptr<Ucx> ucx, bool has_lost_a_peer);
  // For `unisono info`.
  static std::string describe();

  virtual ~Ucx() = default;

  [[nodiscard]] virtual std::string own_address() const = 0;
  // Whether it has opened any InfiniBand or RoCE port.
  [[nodiscard]] virtual bool has_rdma() const = 0;
  // Once for each peer. The wire must not be used after the worker has gone.
  virtual std::unique_ptr<Wire> open(int64_t peer, const std::string& address) = 0;
  // After open(): begins UCX's own handshake, and returns whether that is over.
  virtual bool greet(int64_t peer) = 0;

  // Breaks the wire, and frees all that it holds. The peer may be opened again.
  virtual void close(int64_t peer) = 0;
  [[nodiscard]] virtual bool has_failed(int64_t peer) const = 0;

  // UCX moves data, and answers new peers, only while someone calls it. Returns whether there was work or some is
  // pending.
  virtual bool progress() = 0;
  // What to sleep on for all wires. Nothing if there is work already.
  virtual std::optional<pollfd> arm() = 0;
  // A peer whose data nobody has begun to receive.
  virtual std::optional<int64_t> waiting_sender() = 0;
};

}  // namespace unisono::impl
