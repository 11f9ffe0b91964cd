#pragma once

#include <list>
#include <map>
#include <mutex>

#include "os/process.h"
#include "transport/ucx.h"
#include "transport/ucx/peer.h"

namespace unisono::impl {

// Data has its sender's identity as its tag, which is never negative. A greeting has the complement.
class UcxWorker final : public Ucx {
 public:
  UcxWorker(int64_t identity, std::string devices);
  ~UcxWorker() override;

  [[nodiscard]] std::string own_address() const override;
  [[nodiscard]] bool has_rdma() const override;
  std::unique_ptr<Wire> open(int64_t peer, const std::string& address) override;
  void close(int64_t peer) override;
  [[nodiscard]] bool has_failed(int64_t peer) const override;
  bool greet(int64_t peer) override;
  bool progress() override;
  std::optional<pollfd> arm() override;
  std::optional<int64_t> waiting_sender() override;

  // Returns whether all have closed.
  bool close_all();
  // Returns whether it can serve a new network with these devices, and does so from now on.
  bool take_over(int64_t identity, const std::string& devices);
  [[nodiscard]] bool was_taken_over() const { return was_taken_over_; }

 private:
  friend class UcxWire;

  bool step() { return !is_wedged_ && ucx_api().ucp_worker_progress(worker_.get()) != 0; }

  void set_messages_aside() noexcept;

  int64_t identity_;
  std::string devices_;
  uint64_t home_ = process_identity() ^ network_identity();
  mutable std::mutex mutex_;
  bool used_ = false;
  bool was_taken_over_ = false;
  bool is_wedged_ = false;  // It holds on to memory that is no longer its own, and so must never run again.
  // Their buffers outlive the worker.
  std::map<int64_t, std::shared_ptr<UcxPeer>> peers_;
  std::list<std::shared_ptr<UcxPeer>> closing_;
  std::shared_ptr<ucp_context> context_;
  std::shared_ptr<ucp_worker> worker_;
  int events_ = -1;
};

}  // namespace unisono::impl
