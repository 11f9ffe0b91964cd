#include "paths/shared_memory/hosts/across_hosts.h"

namespace unisono::impl {

static_assert(kMostTradesOfAgent * kLongestParcel <= Lockstep::kAreaBytes);

AcrossHosts::AcrossHosts(LocalCall& local, Path& planned, const PathWiring& wiring)
    : lockstep_(local.lockstep),
      planned_(planned),
      wiring_(wiring),
      trip_{local, wiring.topology.hosts(), wiring.membership.roster.rank} {}

void AcrossHosts::start(const Call& call, Route& taken) {
  trip_.call = &call;
  taken_ = &taken;
  if (trips_to_skip() != 0) {
    --trips_to_skip();
    return go_by_plan();
  }
  parcels_ = &inputs_;
  if (travels_in_slices(call.signature, wiring_.topology)) parcels_ = &slices_;
  if (info(call.collective).lengths == Lengths::pairwise) parcels_ = &pairwise_;
  lockstep_.begin(call);
  parcels_->fill_outbox();
  lockstep_.post();
  stage_ = Stage::posting_inputs;
  trip_.shares = parcels_ == &pairwise_ ? pairwise_.agents() : agents_between_hosts(call.signature, wiring_.topology);
}

void AcrossHosts::go_by_plan() {
  stage_ = Stage::by_plan;
  *taken_ = route_by_plan(trip_.call->signature, wiring_.topology, wiring_.policy);
  planned_.start(*trip_.call, *taken_);
}

void AcrossHosts::begin_trade(int other_host, int share, size_t offset) {
  Trade& trade = trades_.at(trade_count_++);
  trade.peer = trip_.hosts.ranks_of(other_host)[trip_.agent(other_host, trip_.host, share).local_rank];
  trade.has_header = trade.is_sent = trade.is_received = false;
  trade.room = lockstep_.outbox(Lockstep::kAreaBytes) + offset;
  trade.expected = parcels_->bytes_from(other_host, share);
  trade.spare.clear();
  const std::span parcel = parcels_->pack(other_host, share, trade.room, trade.spare);

  trade.sent = {trip_.call->stamp, trip_.call->announced(), parcel.size()};
  trade.parts = {{{&trade.sent, sizeof trade.sent}, {const_cast<std::byte*>(parcel.data()), parcel.size()}}};
  Link& link = wiring_.links.to(trade.peer);
  link.post_send(std::span(trade.parts).first(parcel.empty() ? 1 : 2));
  link.post_receive(std::as_writable_bytes(std::span(&trade.received, 1)));
  trade.is_sent = link.test_send() == Progress::done;
}

void AcrossHosts::begin_trades() {
  trade_count_ = 0;
  for (int other_host = 0; other_host < trip_.hosts.count(); ++other_host) {
    for (int share = 0; share < trip_.shares && other_host != trip_.host; ++share) {
      if (const Trip::Agent one = trip_.agent(trip_.host, other_host, share); one.local_rank == lockstep_.rank())
        begin_trade(other_host, share, one.offset);
    }
  }
}

// Returns whether anything moved. The parcel is taken only once its header has been checked.
bool AcrossHosts::advance(Trade& trade) {
  Link& link = wiring_.links.to(trade.peer);
  bool moved = false;
  const auto is_done = [&](Progress progress) {
    moved |= progress != Progress::stuck;
    return progress == Progress::done;
  };
  trade.is_sent = trade.is_sent || is_done(link.test_send());
  if (!trade.has_header && is_done(link.test_receive())) {
    const size_t bytes = trade.expected.value_or(std::min<size_t>(trade.received.block_items, kLongestParcel));
    check_frame(trade.received, wiring_.membership, *trip_.call, trade.peer, bytes);
    trade.has_header = true;
    trade.is_received = bytes == 0;
    link.post_receive({trade.room, bytes});
  }
  trade.is_received = trade.is_received || (trade.has_header && is_done(link.test_receive()));
  return moved;
}

// All ranks learn together that a call was too long, and so skip the same trips. A program with long blocks thus pays
// for few in vain.
Progress AcrossHosts::deliver() {
  constexpr uint8_t kTripsToSkip = 15;
  const Parcels::Delivery delivery = parcels_->deliver();
  if (delivery == Parcels::Delivery::too_long) {
    trips_to_skip() = kTripsToSkip;
    go_by_plan();
  } else if (delivery == Parcels::Delivery::lengths_differ) {
    stage_ = Stage::awaiting_failure;  // The rank that expects another length reports it.
  } else if (trip_.call->whole == nullptr) {
    wiring_.counters.add(UNISONO_PLANNED_BYTES, payload_bytes(*trip_.call, trip_.hosts.size()));
  }
  return progress_of(delivery == Parcels::Delivery::done, true);
}

Progress AcrossHosts::advance() {
  if (stage_ == Stage::by_plan) return planned_.advance();
  if (stage_ == Stage::awaiting_failure) return Progress::stuck;
  bool moved = false;
  if (stage_ == Stage::posting_inputs) {
    if (!lockstep_.all_posted()) return Progress::stuck;
    stage_ = Stage::trading;
    moved = true;
    begin_trades();
    parcels_->keep_local_inputs();
  }
  if (stage_ == Stage::trading) {
    bool are_done = true;
    for (Trade& trade : std::span(trades_).first(trade_count_)) {
      moved |= advance(trade);
      are_done &= trade.is_sent && trade.is_received;
    }
    if (!are_done) return progress_of(false, moved);
    stage_ = Stage::posting_parcels;
    lockstep_.post();
  }
  return lockstep_.all_posted() ? deliver() : progress_of(false, moved);
}

std::vector<int> AcrossHosts::awaited() const {
  if (stage_ == Stage::by_plan) return planned_.awaited();
  if (stage_ != Stage::trading) return lockstep_.missing();
  std::vector<int> ranks;
  for (const Trade& trade : std::span(trades_).first(trade_count_)) {
    if (!trade.is_sent || !trade.is_received) ranks.push_back(trade.peer);
  }
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace unisono::impl
