#pragma once

#include "engine/executor.h"
#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// Short calls on a few hosts with several ranks each, in one trip over the network. The ranks of a host post their
// inputs. For each other host an agent packs what that host needs, trades it with its counterpart there, and posts what
// it got. Then every rank takes its part from the posts, as on one host.
//
// Agents trade even where nothing is needed, so every rank learns that all made the same call. Longer parcels are
// divided by sender among several agents.
class AcrossHosts final : public Path {
 public:
  AcrossHosts(LocalCall& local, const PathWiring& wiring);

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override { return true; }

 private:
  enum class Stage : uint8_t { posting_inputs, trading, posting_parcels };

  // The rank of `host` that serves one share of the traffic with `other_host`, and where it posts what arrives.
  struct Agent {
    int local_rank;
    size_t offset;
  };

  struct Trade {
    int peer;
    FrameHeader sent;
    std::vector<std::byte> parcel;
    std::array<iovec, 2> parts;
    FrameHeader received;
    std::span<std::byte> room;
    bool has_header;
    bool is_sent;
    bool is_received;
  };

  [[nodiscard]] Agent agent(int host, int other_host, int share) const;
  [[nodiscard]] bool sends(int rank) const;
  [[nodiscard]] bool receives(int rank) const;
  [[nodiscard]] size_t bytes_from(int sender, int receiver) const;
  [[nodiscard]] size_t bytes_for_host(int sender, int host) const;
  [[nodiscard]] const std::byte* posted_for(int local_sender, int receiver) const;

  void post_input();
  void begin_trade(int other_host, int share, size_t offset);
  void begin_trades();
  void keep_local_inputs();
  bool advance(Trade& trade);
  void find_remote_inputs();
  void deliver();

  LocalCall& local_;
  Lockstep& lockstep_;
  PathWiring wiring_;
  const Domains& hosts_;
  int rank_;
  int host_;

  const Call* call_ = nullptr;
  Stage stage_ = Stage::posting_inputs;
  int shares_ = 1;
  bool deals_ = false;          // The input has a block for each rank.
  std::vector<size_t> starts_;  // Of those blocks as they are posted, without gaps, and their end.
  std::array<Trade, kMostTradesOfAgent> trades_{};
  size_t trade_count_ = 0;
  std::vector<std::byte> kept_;
  std::vector<const std::byte*> sources_;
  BlockMap blocks_;
};

}  // namespace unisono::impl
