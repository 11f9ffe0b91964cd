#include "control/network.h"

#include <filesystem>

#include "transport/tcp_channel.h"

namespace unisono::impl {
namespace {

constexpr size_t kLongestNote = 4 * kKiB;
constexpr Seconds kTimeBetweenQuestions = 100ms;
constexpr Seconds kTimeToAnswer = 250ms;

bool has_rdma_device() {
  std::error_code absent;
  return std::filesystem::directory_iterator("/sys/class/infiniband", absent) != std::filesystem::directory_iterator();
}

}  // namespace

Network::Network(Exchange& exchange, const Settings& settings, const Health& health) : health_(health) {
  const Roster& roster = health.roster();
  const Member& self = roster.members[roster.rank];
  const bool one_network = std::all_of(roster.members.begin(), roster.members.end(),
                                       [&](const Member& other) { return other.shares_network_with(self); });
  interfaces_ = list_interfaces(settings.interfaces);
  if (one_network) interfaces_.clear();
  const Address address = listening_address(interfaces_, !settings.interfaces.empty());
  // The nonces tell this communicator from the job's others, and are the whole secret where the exchange has none.
  const Secret secret{keyed_hash(exchange.secret(), pack(roster.members.front().nonce)),
                      keyed_hash(exchange.secret(), pack(roster.members.back().nonce))};
  switchboard_.emplace(address, secret, roster.rank, roster.size());
  contacts_ = exchange.all_gather_values(Contact(interfaces_, switchboard_->port()));
  switchboard_->set_directory([this](int rank) { return contacts_[rank].addresses(interfaces_); });
  choose_transport(exchange, settings, one_network || !settings.interfaces.empty() ? interfaces_.front().name : "");

  for (int distance = 1; distance < roster.size(); distance *= 2) {
    const int rank = (roster.rank + distance) % roster.size();
    if (roster.seat_of(rank) >= 0) continue;
    watched_.push_back(rank);
    switchboard_->dial(rank, Purpose::control);
  }
}

// UCX 1.13 aborts the process if a worker is destroyed while a peer vanishes in the middle of connecting.
Network::~Network() {
  if (health_.failed()) std::ignore = ucx_.release();
}

// UCX is taken where it is the only way, or where every host has RDMA hardware and can load it.
void Network::choose_transport(Exchange& exchange, const Settings& settings, const std::string& device) {
  const bool may_use_tcp = settings.allows(TransportKind::tcp);
  if (!settings.allows(TransportKind::ucx)) {
    if (!may_use_tcp)
      fail(UNISONO_UNSUPPORTED, "some ranks share no memory, and UNISONO_TRANSPORTS has neither tcp nor ucx");
    return;
  }
  try {
    if (!may_use_tcp || has_rdma_device()) ucx_ = Ucx::create(exchange.rank(), has_rdma_device() ? "" : device);
  } catch (const Error& error) {
    if (!may_use_tcp) throw;
    Log(settings.log, exchange.rank()).warn("this host has RDMA hardware, but TCP is used: {}", error.what());
  }
  std::vector<std::string> addresses = exchange.all_gather(ucx_ ? ucx_->own_address() : "");
  if (std::any_of(addresses.begin(), addresses.end(), std::mem_fn(&std::string::empty))) ucx_.reset();
  if (ucx_) ucx_->set_addresses(std::move(addresses));
}

void Network::wait_until_linked(Seconds timeout) {
  const Stopwatch stopwatch;
  for (const int rank : watched_) {
    const auto linked = [&] {
      const std::scoped_lock lock(mutex_);
      return !peers_[rank].links.empty();
    };
    while (!linked()) {
      health_.throw_if_failed();
      const Switchboard::Attempt attempt = switchboard_->attempt(rank);
      if (attempt.refused || stopwatch.elapsed() >= std::min<Seconds>(timeout, 60s)) {
        fail(attempt.refused ? UNISONO_RANK_LOST : UNISONO_TIMED_OUT,
             "cannot connect to {}{}\nIf it lives, check firewalls, and name the right network in UNISONO_INTERFACE.",
             health_.roster().describe(rank), attempt.problems);
      }
      std::this_thread::sleep_for(std::clamp<Seconds>(stopwatch.elapsed() / 8, 200us, 50ms));
    }
  }
  // UCX copes badly with a peer that goes while they connect, so small jobs get that over with.
  constexpr int kMostRanksToConnectEarly = 64;
  const Roster& roster = health_.roster();
  for (bool waiting = ucx_ && roster.size() <= kMostRanksToConnectEarly; waiting && stopwatch.elapsed() < timeout;) {
    health_.throw_if_failed();
    waiting = false;
    for (int rank = 0; rank < roster.size(); ++rank) waiting |= roster.seat_of(rank) < 0 && !ucx_->connect(rank);
    std::this_thread::sleep_for(200us);
  }
}

std::unique_ptr<Channel> Network::open(int peer, Lane lane) {
  return ucx_ ? ucx_->open(peer, lane) : open_tcp_channel(*switchboard_, peer, lane);
}

Interface Network::interface_to_other_hosts() const {
  const Roster& roster = health_.roster();
  const auto is_near = [&](const Member& other) { return other.shares_network_with(roster.members[roster.rank]); };
  const size_t far = std::ranges::find_if_not(roster.members, is_near) - roster.members.begin();
  const IpAddress best = ip_of(contacts_.at(far).addresses(interfaces_).front().get());
  const auto found = std::ranges::find_if(interfaces_, [&](const Interface& own) { return own.same_subnet(best); });
  return found != interfaces_.end() ? *found : interfaces_.front();
}

// A stopped process's machine still acknowledges what is sent to it. Across a cut link nothing does.
Presence Network::judge(int rank, const Peer& peer) const {
  const Switchboard::Attempt attempt = peer.links.empty() ? switchboard_->attempt(rank) : Switchboard::Attempt{};
  if (peer.standing.is_gone()) return peer.standing.presence;
  if (attempt.refused) return Presence::left;
  if (!peer.unanswered || peer.unanswered->elapsed() < kTimeToAnswer) return Presence::alive;
  const bool reached = peer.links.empty() ? attempt.accepted : peer.links.front().socket().all_acknowledged();
  return reached ? Presence::stopped : Presence::unreachable;
}

Standing Network::ask(int rank, uint64_t call_number) {
  const std::scoped_lock lock(mutex_);
  Peer& peer = peers_[rank];
  if (!peer.unanswered && (peer.wanted_call != call_number || peer.since_answer.elapsed() >= kTimeBetweenQuestions)) {
    peer.wanted_call = call_number;
    peer.wants_asking = true;
    peer.unanswered.emplace();
    if (peer.links.empty()) switchboard_->dial(rank, Purpose::control);
    wake();
  }
  Standing standing = peer.standing;
  standing.presence = judge(rank, peer);
  if (peer.answered_call != call_number) standing.signature.reset();
  // Only a goodbye tells how a rank stood when it left.
  if (standing.is_gone() && !peer.standing.is_gone()) standing.bulletin.reset();
  return standing;
}

void Network::handle(Peer& peer, MessageStream& link, const std::string& message) {
  const Note note = unpack_note(message);
  if (note.kind == Note::Kind::failure) return health_.report(*note.failure);
  if (note.kind == Note::Kind::question) {
    return link.send(
        pack_note({Note::Kind::answer, note.call_number, health_.standing(health_.own_seat(), note.call_number)}));
  }
  if (peer.standing.is_gone()) return;
  peer.answered_call = note.call_number;
  peer.standing = note.standing;
  if (note.kind == Note::Kind::goodbye) peer.standing.presence = Presence::left;
  peer.unanswered.reset();
  peer.since_answer = {};
}

void Network::tend(int rank, Peer& peer) {
  constexpr int kMostNotesAtOnce = 64;
  bool closed = false;
  for (MessageStream& link : peer.links) {
    link.flush();
    for (int i = 0; i < kMostNotesAtOnce; ++i) {
      const std::optional<std::string> message = link.receive();
      if (!message) break;
      handle(peer, link, *message);
    }
    closed |= link.closed();
  }
  // A goodbye is on every link, but may not have been read from one that was reset. For the same reason only an orderly
  // end of the stream proves a death.
  if (closed && !peer.standing.is_gone() &&
      std::all_of(peer.links.begin(), peer.links.end(), std::mem_fn(&MessageStream::closed))) {
    const bool proven = std::any_of(peer.links.begin(), peer.links.end(),
                                    [](const MessageStream& link) { return link.socket().error() == 0; });
    peer.standing = {proven ? Presence::dead : Presence::left};
    health_.report(health_.death_of(rank));
  }
  if (!peer.links.empty() && std::exchange(peer.wants_asking, false)) {
    peer.links.front().send(pack_note({Note::Kind::question, peer.wanted_call}));
  }
}

void Network::serve(Seconds timeout) {
  if (ucx_ && !health_.failed() && ucx_->progress()) since_ucx_work_.emplace();
  if (since_ucx_work_ && since_ucx_work_->elapsed() < 100ms) timeout = std::min<Seconds>(timeout, 1ms);
  std::vector<pollfd> interests;
  std::unique_lock lock(mutex_);
  for (const auto& [rank, peer] : peers_) {
    for (const MessageStream& link : peer.links) {
      if (!link.closed()) interests.push_back(link.interest());
    }
  }
  lock.unlock();
  std::vector<std::pair<int, Socket>> arrivals = switchboard_->serve(std::move(interests), timeout);
  lock.lock();
  for (auto& [rank, socket] : arrivals) {
    MessageStream& link = peers_[rank].links.emplace_back(std::move(socket), kLongestNote);
    if (failure_) link.send(failure_);
  }
  for (auto& [rank, peer] : peers_) tend(rank, peer);
  if (failure_ || !health_.failed()) return;
  failure_ = MessageStream::frame(pack_note({.kind = Note::Kind::failure, .failure = health_.failure()}));
  for (auto& [rank, peer] : peers_) {
    for (MessageStream& link : peer.links) link.send(failure_);
  }
}

void Network::take_leave() {
  serve(0s);
  const std::scoped_lock lock(mutex_);
  for (auto& [rank, peer] : peers_) {
    for (MessageStream& link : peer.links)
      link.send(pack_note({Note::Kind::goodbye, 0, health_.standing(health_.own_seat(), 0)}));
  }
}

}  // namespace unisono::impl
