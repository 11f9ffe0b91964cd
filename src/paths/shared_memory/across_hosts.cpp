#include "paths/shared_memory/across_hosts.h"

namespace unisono::impl {

static_assert(kMostTradesOfAgent * kLongestParcel <= Lockstep::kAreaBytes);

AcrossHosts::AcrossHosts(LocalCall& local, const PathWiring& wiring)
    : local_(local),
      lockstep_(local.lockstep),
      wiring_(wiring),
      hosts_(wiring.topology.hosts()),
      rank_(wiring.membership.roster.rank),
      host_(hosts_.of(rank_)) {}

AcrossHosts::Agent AcrossHosts::agent(int host, int other_host, int share) const {
  const size_t duty = size_t(other_host - (other_host > host ? 1 : 0)) * shares_ + share;
  const size_t ranks = hosts_.ranks_of(host).size();
  return {int(duty % ranks), duty / ranks * kLongestParcel};
}

bool AcrossHosts::sends(int rank) const {
  const Root root = info(call_->collective).root;
  return root == Root::none || root == Root::has_the_output || rank == call_->root;
}

bool AcrossHosts::receives(int rank) const {
  return info(call_->collective).root != Root::has_the_output || rank == call_->root;
}

size_t AcrossHosts::bytes_from(int sender, int receiver) const {
  if (!sends(sender)) return 0;
  if (deals_) return starts_[receiver + 1] - starts_[receiver];
  const bool varies = call_->collective == Collective::all_gatherv;
  return varies ? call_->out_blocks.counts[sender] * call_->element_size() : call_->block_bytes();
}

size_t AcrossHosts::bytes_for_host(int sender, int host) const {
  if (!deals_)
    return receives(hosts_.ranks_of(host).front()) || hosts_.of(call_->root) == host ? bytes_from(sender, 0) : 0;
  size_t bytes = 0;
  for (const int receiver : hosts_.ranks_of(host)) bytes += bytes_from(sender, receiver);
  return bytes;
}

// Between a call's two posts.
const std::byte* AcrossHosts::posted_for(int local_sender, int receiver) const {
  if (deals_) return lockstep_.inbox(local_sender, starts_.back()) + starts_[receiver];
  return lockstep_.inbox(local_sender, bytes_from(hosts_.ranks_of(host_)[local_sender], receiver));
}

void AcrossHosts::post_input() {
  const Call& call = *call_;
  if (deals_) {
    blocks_.describe(call, Extent::block_per_rank, call.in_blocks, hosts_.size());
    starts_.resize(hosts_.size() + 1);
    for (int rank = 0; rank < hosts_.size(); ++rank) starts_[rank + 1] = starts_[rank] + blocks_[rank].bytes;
    std::byte* const outbox = lockstep_.outbox(starts_.back());
    for (int rank = 0; rank < hosts_.size() && sends(rank_); ++rank)
      copy_plain(outbox + starts_[rank], call.in + blocks_[rank].offset, blocks_[rank].bytes);
  } else {
    const size_t bytes = bytes_from(rank_, rank_);
    copy_plain(lockstep_.outbox(bytes), call.in, bytes);
  }
  lockstep_.post();
}

void AcrossHosts::start(const Call& call, Route& /*taken*/) {
  call_ = &call;
  deals_ = info(call.collective).in == Extent::block_per_rank;
  lockstep_.begin(call);
  post_input();
  stage_ = Stage::posting_inputs;
  shares_ = agents_between_hosts(call.signature, wiring_.topology);
  if (call.whole == nullptr) wiring_.counters.add(UNISONO_PLANNED_BYTES, payload_bytes(call, hosts_.size()));
}

void AcrossHosts::begin_trade(int other_host, int share, size_t offset) {
  const std::vector<int>& here = hosts_.ranks_of(host_);
  const std::vector<int>& there = hosts_.ranks_of(other_host);
  Trade& trade = trades_.at(trade_count_++);
  trade.peer = there[agent(other_host, host_, share).local_rank];
  trade.has_header = trade.is_sent = trade.is_received = false;

  trade.parcel.clear();
  for (int sender = share; sender < std::ssize(here); sender += shares_) {
    if (bytes_for_host(here[sender], other_host) == 0) continue;
    for (const int receiver : std::span(there).first(deals_ ? there.size() : 1)) {
      const std::byte* const block = posted_for(sender, receiver);
      trade.parcel.insert(trade.parcel.end(), block, block + bytes_from(here[sender], receiver));
    }
  }
  size_t expected = 0;
  for (size_t sender = share; sender < there.size(); sender += shares_)
    expected += bytes_for_host(there[sender], host_);
  trade.room = {lockstep_.outbox(Lockstep::kAreaBytes) + offset, expected};

  trade.sent = {call_->stamp, call_->announced(), trade.parcel.size()};
  trade.parts = {{{&trade.sent, sizeof trade.sent}, {trade.parcel.data(), trade.parcel.size()}}};
  Link& link = wiring_.links.to(trade.peer);
  link.post_send(std::span(trade.parts).first(trade.parcel.empty() ? 1 : 2));
  link.post_receive(std::as_writable_bytes(std::span(&trade.received, 1)));
  trade.is_sent = link.test_send() == Progress::done;
}

void AcrossHosts::begin_trades() {
  trade_count_ = 0;
  for (int other_host = 0; other_host < hosts_.count(); ++other_host) {
    for (int share = 0; share < shares_ && other_host != host_; ++share) {
      if (const Agent one = agent(host_, other_host, share); one.local_rank == local_.rank)
        begin_trade(other_host, share, one.offset);
    }
  }
}

// Once this rank has posted again, the others may go on to their next call and overwrite these.
void AcrossHosts::keep_local_inputs() {
  const std::vector<int>& here = hosts_.ranks_of(host_);
  size_t total = 0;
  for (const int sender : here) total += bytes_from(sender, rank_);
  std::byte* kept = aligned_room(kept_, total);
  sources_.resize(hosts_.size());
  for (int sender = 0; sender < std::ssize(here); ++sender) {
    const size_t bytes = bytes_from(here[sender], rank_);
    copy_plain(kept, posted_for(sender, rank_), bytes);
    sources_[here[sender]] = std::exchange(kept, kept + bytes);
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
    check_frame(trade.received, wiring_.membership, *call_, trade.peer, trade.room.size());
    trade.has_header = true;
    trade.is_received = trade.room.empty();
    link.post_receive(trade.room);
  }
  trade.is_received = trade.is_received || (trade.has_header && is_done(link.test_receive()));
  return moved;
}

void AcrossHosts::find_remote_inputs() {
  size_t own_offset = 0;  // In each sender's part of a parcel.
  for (const int before : std::span(hosts_.ranks_of(host_)).first(deals_ ? local_.rank : 0))
    own_offset += starts_[before + 1] - starts_[before];
  for (int other_host = 0; other_host < hosts_.count(); ++other_host) {
    const std::vector<int>& there = hosts_.ranks_of(other_host);
    for (int share = 0; share < shares_ && other_host != host_; ++share) {
      const Agent one = agent(host_, other_host, share);
      const std::byte* part = lockstep_.inbox(one.local_rank, Lockstep::kAreaBytes) + one.offset;
      for (size_t sender = share; sender < there.size(); sender += shares_) {
        sources_[there[sender]] = part + own_offset;
        part += bytes_for_host(there[sender], host_);
      }
    }
  }
}

void AcrossHosts::deliver() {
  const Call& call = *call_;
  const CollectiveInfo& collective = info(call.collective);
  if (call.out == nullptr || (call.collective == Collective::broadcast && rank_ == call.root)) return;
  find_remote_inputs();
  if (collective.reduces) {
    const int own = call.collective == Collective::scan ? 1 : 0;
    const bool scans = own != 0 || call.collective == Collective::exscan;
    const auto sources = std::span(sources_).first(scans ? rank_ + own : sources_.size());
    if (call.count != 0) local_.reducer.reduce(call, sources, {&call.out, 1}, call.block_bytes());
  } else if (collective.out == Extent::one_block) {
    copy_plain(call.out, sources_[call.root], call.block_bytes());
  } else {
    blocks_.describe(call, collective.out, call.out_blocks, hosts_.size());
    for (int sender = 0; sender < hosts_.size(); ++sender)
      copy_plain(call.out + blocks_[sender].offset, sources_[sender], blocks_[sender].bytes);
  }
}

Progress AcrossHosts::advance() {
  bool moved = false;
  if (stage_ == Stage::posting_inputs) {
    if (!lockstep_.all_posted()) return Progress::stuck;
    stage_ = Stage::trading;
    moved = true;
    begin_trades();
    if (receives(rank_)) keep_local_inputs();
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
  if (!lockstep_.all_posted()) return progress_of(false, moved);
  deliver();
  return Progress::done;
}

std::vector<int> AcrossHosts::awaited() const {
  if (stage_ != Stage::trading) return lockstep_.missing();
  std::vector<int> ranks;
  for (const Trade& trade : std::span(trades_).first(trade_count_)) {
    if (!trade.is_sent || !trade.is_received) ranks.push_back(trade.peer);
  }
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace unisono::impl
