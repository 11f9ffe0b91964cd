// What any thread does with the network. The monitor thread's part is in network_service.cpp.

#include "runtime/network.h"

#include "os/process.h"

namespace unisono::impl {

bool Network::ConnectionOwner::has_endpoint(EndpointId endpoint) const {
  const std::scoped_lock lock(mutex_);
  return endpoints_.contains(endpoint);
}

std::optional<Error> Network::ConnectionOwner::obstacle() const {
  const std::scoped_lock lock(mutex_);
  return obstacle_;
}

void Network::ConnectionOwner::set_endpoint(EndpointId endpoint, bool exists) {
  const std::scoped_lock lock(mutex_);
  if (exists) endpoints_.insert(endpoint);
  if (!exists) endpoints_.erase(endpoint);
}

void Network::ConnectionOwner::set_obstacle(const std::optional<Error>& obstacle) {
  const std::scoped_lock lock(mutex_);
  obstacle_ = obstacle;
}

Network::Network(std::vector<Interface> interfaces, bool named, const NetworkRules& rules, const Alarm& monitor_alarm)
    : own_{std::move(interfaces), rules, {int64_t(random_word() >> 1), {random_word(), random_word()}}},
      listener_(listening_addresses(own_.interfaces, named), own_.card.key, own_.card.identity, rules),
      owner_(monitor_alarm) {
  own_.card.contact = Contact(own_.interfaces, listener_.address().port());
  own_.card.has_links = uint32_t{named};
}

Network::~Network() {
  for (const std::shared_ptr<Peer>& peer : connected_) {
    if (!peer->control) continue;
    peer->control->notes.bond.open_window();
    peer->control->notes.send(bytes_of(NoteHeader{NoteHeader::Kind::farewell}));
  }
  if (ucx_) Ucx::destroy(std::move(ucx_), has_lost_a_peer_);
}

Interface Network::interface_towards(const Peer& peer) const {
  const IpAddress best = ip_of(peer.ways.card.contact.addresses(own_.interfaces).front().get());
  const auto found = std::ranges::find_if(own_.interfaces, [&](const Interface& own) { return own.same_subnet(best); });
  return found != own_.interfaces.end() ? *found : own_.interfaces.front();
}

std::string Network::start_ucx(const std::string& devices, bool needs_rdma) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Ucx> fresh = ucx_ ? nullptr : Ucx::create(own_.card.identity, devices);
  if (needs_rdma && !(fresh ? fresh : ucx_)->has_rdma()) fail(UNISONO_UNSUPPORTED, "UCX can open none of {}", devices);
  if (fresh) ucx_ = std::move(fresh);
  return ucx_->own_address();
}

std::shared_ptr<Peer> Network::find_or_add(int64_t identity) {
  if (peers_.size() > 2 * peers_kept_) {
    std::erase_if(peers_, [](const auto& entry) { return entry.second.expired(); });
    peers_kept_ = peers_.size();
  }
  std::shared_ptr<Peer> peer = peers_[identity].lock();
  if (!peer || peer->state != Peer::State::open) {
    peers_[identity] = peer = std::make_shared<Peer>();
    peer->ways.card.identity = identity;
  }
  return peer;
}

// A process that takes part in a new set-up is alive. If it was given up earlier, the communicators of that time keep
// the old entry, with what it knows and holds, and the new one starts afresh.
std::shared_ptr<Peer> Network::meet(const PeerCard& card) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Peer> peer = find_or_add(card.identity);
  if (!peer->ways.are_known()) peer->ways.learn(card, own_);
  return peer;
}

void Network::learn_ucx_address(Peer& peer, std::string address) {
  const std::scoped_lock lock(mutex_);
  peer.ucx_address = std::move(address);
}

void Network::add_endpoint(EndpointId endpoint) { owner_.set_endpoint(endpoint, true); }

// In this order, no connection can begin a backlog for it after it has been swept.
void Network::remove_endpoint(EndpointId endpoint, std::span<const std::shared_ptr<Peer>> peers) {
  owner_.set_endpoint(endpoint, false);
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<Peer>& peer : peers) {
    if (peer->tcp) peer->tcp->connection->forget(endpoint);
    if (peer->ucx) peer->ucx->forget(endpoint);
  }
}

void Network::ask_for_tending() {
  needs_tending_ = true;
  owner_.wake_monitor();
}

void Network::attach(Connection& connection, std::shared_ptr<Wire> wire) {
  connection.attach(std::move(wire));
  ++data_connections_made_;
}

bool Network::has_data_connection(const Peer& peer, NetworkTransport transport) const {
  const std::scoped_lock lock(mutex_);
  if (transport == NetworkTransport::ucx) return peer.ucx || ucx_connections_.contains(peer.ways.card.identity);
  return peer.tcp && peer.tcp->connection->is_attached();
}

// Both begin to dial, unless the peer has gone.
Peer::Control& Network::control_of(const std::shared_ptr<Peer>& peer) {
  if (peer->control) return *peer->control;
  // NOLINTNEXTLINE(modernize-make-unique): its member cannot be moved, so it is built in place.
  peer->control.reset(new Peer::Control{{blocks_, [this] { ask_for_tending(); }}});
  connected_.insert(peer);
  ask_for_tending();
  return *peer->control;
}

Peer::Data& Network::tcp_of(const std::shared_ptr<Peer>& peer) {
  if (peer->tcp) return *peer->tcp;
  // NOLINTNEXTLINE(modernize-make-unique): older compilers cannot make an aggregate that way.
  peer->tcp.reset(new Peer::Data{std::make_shared<Connection>(owner_),
                                 std::make_shared<Bond>(blocks_, Bond::kWidestWindow, [this] { ask_for_tending(); })});
  connected_.insert(peer);
  ask_for_tending();
  return *peer->tcp;
}

std::shared_ptr<Connection> Network::ucx_of(Peer& peer) {
  if (peer.ucx) return peer.ucx;
  std::shared_ptr<Connection>& connection = ucx_connections_[peer.ways.card.identity];
  if (!connection) connection = std::make_shared<Connection>(owner_);
  if (!connection->is_attached()) attach(*connection, ucx_->open(peer.ways.card.identity, peer.ucx_address));
  return peer.ucx = connection;
}

std::unique_ptr<Link> Network::open_link(const std::shared_ptr<Peer>& peer, NetworkTransport transport,
                                         const Connection::LinkEnds& ends) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Connection> connection =
      transport == NetworkTransport::tcp ? tcp_of(peer).connection : ucx_of(*peer);
  lock.unlock();
  return connection->open(ends);
}

bool Network::connect_ucx(const std::shared_ptr<Peer>& peer) {
  const std::scoped_lock lock(mutex_);
  ucx_of(*peer);
  return ucx_->greet(peer->ways.card.identity);
}

void Network::watch(const std::shared_ptr<Peer>& peer) {
  const std::scoped_lock lock(mutex_);
  if (peer->state == Peer::State::open) control_of(peer).line.insist();
}

void Network::send_note(const std::shared_ptr<Peer>& peer, const NoteHeader& header, std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (peer->state != Peer::State::open || (!peer->control && header.kind != NoteHeader::Kind::question)) return;
  NoteStream& notes = control_of(peer).notes;
  notes.send(pack(header).append(text));
  if (notes.has_unsent() || notes.bond.holds_input()) owner_.wake_monitor();
}

Network::Reach Network::reach(const Peer& peer) const {
  const std::scoped_lock lock(mutex_);
  const bool is_open = peer.state == Peer::State::open;
  const Seconds unreachable_for = peer.unreachable_for();
  return {peer.state, is_open && peer.control && peer.control->line.has_connected(), is_open && unreachable_for == 0s,
          peer.ways.problems, unreachable_for};
}

Peer::State Network::state_of(const Peer& peer) const {
  const std::scoped_lock lock(mutex_);
  return peer.state;
}

}  // namespace unisono::impl
