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

Network::Network(std::vector<Interface> interfaces, bool named, const Alarm& monitor_alarm)
    : interfaces_(std::move(interfaces)),
      card_{int64_t(random_word() >> 1), {random_word(), random_word()}, {}},
      listener_(listening_address(interfaces_, named), card_.key, card_.identity),
      owner_(monitor_alarm) {
  card_.contact = Contact(interfaces_, listener_.address().port());
}

Network::~Network() {
  for (const std::shared_ptr<Peer>& peer : connected_) {
    for (MessageStream& stream : peer->control) stream.send(bytes_of(NoteHeader{NoteHeader::Kind::farewell}));
  }
  // UCX 1.13 aborts the process if a worker is destroyed while a peer vanishes in the middle of connecting.
  if (has_lost_a_peer_) std::ignore = ucx_.release();
}

Interface Network::interface_towards(const Peer& peer) const {
  const IpAddress best = ip_of(peer.card.contact.addresses(interfaces_).front().get());
  const auto found = std::ranges::find_if(interfaces_, [&](const Interface& own) { return own.same_subnet(best); });
  return found != interfaces_.end() ? *found : interfaces_.front();
}

std::string Network::start_ucx(const std::string& device) {
  const std::scoped_lock lock(mutex_);
  if (!ucx_) ucx_ = Ucx::create(card_.identity, device);
  return ucx_->own_address();
}

std::shared_ptr<Peer> Network::find_or_add(int64_t identity) {
  if (peers_.size() > 2 * peers_kept_) {
    std::erase_if(peers_, [](const auto& entry) { return entry.second.expired(); });
    peers_kept_ = peers_.size();
  }
  std::shared_ptr<Peer> peer = peers_[identity].lock();
  if (!peer) {
    peers_[identity] = peer = std::make_shared<Peer>();
    peer->card.identity = identity;
  }
  return peer;
}

// A process that takes part in a new set-up is alive. If its connections broke earlier, the communicators of that time
// keep the old entry, with what it knows and holds, and the new one starts afresh.
std::shared_ptr<Peer> Network::meet(const PeerCard& card) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Peer> peer = find_or_add(card.identity);
  const bool has_broken_data = peer->tcp && peer->tcp->is_broken();
  if (peer->state != Peer::State::open || has_broken_data) {
    const std::shared_ptr<Connection> sound =
        peer->tcp && peer->tcp->is_attached() && !has_broken_data ? peer->tcp : nullptr;
    peers_.erase(card.identity);
    peer = find_or_add(card.identity);
    peer->tcp = sound;
    if (sound) connected_.insert(peer);
  }
  if (peer->card.contact.port == 0) peer->card = card;
  // An earlier plea for the data connection may have come when the other had forgotten this process.
  if (!peer->dialers.contains(Purpose::data) && card.identity > card_.identity) peer->has_dialed_data = false;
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
    if (peer->tcp) peer->tcp->forget(endpoint);
    if (peer->ucx) peer->ucx->forget(endpoint);
  }
}

void Network::dial(const std::shared_ptr<Peer>& peer, Purpose purpose) {
  bool& has_dialed = purpose == Purpose::control ? peer->has_dialed_control : peer->has_dialed_data;
  if (peer->state != Peer::State::open || peer->card.contact.count == 0 || std::exchange(has_dialed, true)) return;
  peer->dialers.try_emplace(
      purpose, peer->proven_address ? std::vector{*peer->proven_address} : peer->card.contact.addresses(interfaces_),
      peer->card.key, Greeting{purpose, 0, card_.identity, peer->card.identity});
  connected_.insert(peer);
  owner_.wake_monitor();
}

void Network::attach(Connection& connection, std::unique_ptr<Wire> wire) {
  connection.attach(std::move(wire));
  ++data_connections_made_;
}

bool Network::has_data_connection(const Peer& peer, NetworkTransport transport) const {
  const std::scoped_lock lock(mutex_);
  if (transport == NetworkTransport::ucx) return ucx_connections_.contains(peer.card.identity);
  return peer.tcp && peer.tcp->is_attached();
}

std::shared_ptr<Connection> Network::connection_to(const std::shared_ptr<Peer>& peer, NetworkTransport transport) {
  if (transport == NetworkTransport::tcp) {
    if (!peer->tcp) peer->tcp = std::make_shared<Connection>(owner_);
    return peer->tcp;
  }
  std::shared_ptr<Connection>& connection = ucx_connections_[peer->card.identity];
  if (!connection) connection = std::make_shared<Connection>(owner_);
  if (!connection->is_attached()) attach(*connection, ucx_->open(peer->card.identity, peer->ucx_address));
  return peer->ucx = connection;
}

std::unique_ptr<Link> Network::open_link(const std::shared_ptr<Peer>& peer, NetworkTransport transport,
                                         const Connection::LinkEnds& ends) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Connection> connection = connection_to(peer, transport);
  if (!connection->is_attached()) dial(peer, Purpose::data);
  lock.unlock();
  return connection->open(ends);
}

bool Network::connect_ucx(const std::shared_ptr<Peer>& peer) {
  const std::scoped_lock lock(mutex_);
  connection_to(peer, NetworkTransport::ucx);
  return ucx_->greet(peer->card.identity);
}

void Network::watch(const std::shared_ptr<Peer>& peer) {
  const std::scoped_lock lock(mutex_);
  dial(peer, Purpose::control);
}

void Network::send_note(const std::shared_ptr<Peer>& peer, const NoteHeader& header, std::string_view text) {
  const std::scoped_lock lock(mutex_);
  const std::string note = pack(header).append(text);
  const auto open = std::ranges::find_if_not(peer->control, &MessageStream::closed);
  if (open != peer->control.end()) {
    open->send(note);
    if (!open->flush()) owner_.wake_monitor();
  } else if (header.kind == NoteHeader::Kind::question && peer->state == Peer::State::open) {
    peer->unsent_notes.push_back(note);
    dial(peer, Purpose::control);
  }
}

Network::Reach Network::reach(const Peer& peer) const {
  const std::scoped_lock lock(mutex_);
  if (!peer.control.empty()) return {peer.state, true, peer.control.front().socket().unacknowledged() == 0, ""};
  const auto dialer = peer.dialers.find(Purpose::control);
  return {peer.state, false, dialer != peer.dialers.end() && dialer->second.is_accepted(), peer.dial_problems};
}

Peer::State Network::state_of(const Peer& peer) const {
  const std::scoped_lock lock(mutex_);
  return peer.state;
}

}  // namespace unisono::impl
