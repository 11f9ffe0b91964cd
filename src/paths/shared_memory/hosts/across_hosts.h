#pragma once

#include "engine/executor.h"
#include "paths/shared_memory/hosts/input_parcels.h"
#include "paths/shared_memory/hosts/pairwise_parcels.h"
#include "paths/shared_memory/hosts/slice_parcels.h"

namespace unisono::impl {

// Short calls on a few hosts with several ranks each, in one trip over the network. The ranks of a host post their
// inputs. For each other host an agent packs what that host needs, trades it with its counterpart there, and posts what
// it got. Then every rank takes its part from the posts, as on one host.
//
// Agents trade even where nothing is needed, so every rank learns that all made the same call. Longer parcels are
// divided among several agents.
class AcrossHosts final : public Path {
 public:
  // `planned` takes the calls that turn out to be too long.
  AcrossHosts(LocalCall& local, Path& planned, const PathWiring& wiring);

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override { return true; }

 private:
  enum class Stage : uint8_t { posting_inputs, trading, posting_parcels, awaiting_failure, by_plan };

  struct Trade {
    int peer;
    FrameHeader sent;
    std::vector<std::byte> spare;
    std::array<iovec, 2> parts;
    FrameHeader received;
    std::byte* room;
    std::optional<size_t> expected;
    bool has_header;
    bool is_sent;
    bool is_received;
  };

  [[nodiscard]] uint8_t& trips_to_skip() { return trips_to_skip_[size_t(trip_.call->collective)]; }
  void begin_trade(int other_host, int share, size_t offset);
  void begin_trades();
  bool advance(Trade& trade);
  Progress deliver();
  void go_by_plan();

  Lockstep& lockstep_;
  Path& planned_;
  PathWiring wiring_;
  Trip trip_;
  InputParcels inputs_{trip_};
  SliceParcels slices_{trip_};
  PairwiseParcels pairwise_{trip_, wiring_.topology};
  std::array<uint8_t, kCollectives.size()> trips_to_skip_{};

  Route* taken_ = nullptr;
  Parcels* parcels_ = nullptr;
  Stage stage_ = Stage::posting_inputs;
  std::array<Trade, kMostTradesOfAgent> trades_{};
  size_t trade_count_ = 0;
};

}  // namespace unisono::impl
