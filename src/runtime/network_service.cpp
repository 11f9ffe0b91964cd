// The monitor thread's part of Network: it makes connections, reads notes, finds losses, and moves the data of links
// whose users sleep.

#include "runtime/network.h"

namespace unisono::impl {
namespace {

constexpr Seconds kCheckInterval = 95ms;  // Every fifth tick.
// A peer that no communicator needs is redialed for so long, in case a new one does.
constexpr Seconds kLongestIdleRedialing = 10s;
constexpr Seconds kRestFromBusyConnection = 2ms;

bool any_ready(std::span<const pollfd> interests) {
  return std::ranges::any_of(interests, [](const pollfd& one) { return one.revents != 0; });
}

}  // namespace

void Network::admit(Admitted caller) {
  const Greeting& greeting = caller.greeting;
  if (greeting.purpose != Purpose::control && greeting.purpose != Purpose::data) return;
  const std::shared_ptr<Peer> peer = find_or_add(greeting.from);
  if (const std::optional<Address> from = caller.socket.peer_address())
    peer->ways.note_caller(ip_of(from->get()), own_);
  const auto adopt = [&](Line& line, Bond& bond) {
    line.adopt(bond, std::move(caller.socket), std::bit_cast<StrandName>(greeting.rank_count), false,
               own_.card.identity >= greeting.from);
  };
  if (greeting.purpose == Purpose::control) return adopt(control_of(peer).line, control_of(peer).notes.bond);
  Peer::Data& tcp = tcp_of(peer);
  tcp.connection->with_wire([&] { adopt(tcp.line, *tcp.bond); });
}

void Network::tend(Peer& peer, bool is_check, std::optional<Error>& obstacle) {
  if (peer.control) peer.control->line.tend(peer.control->notes.bond, peer.ways, own_, is_check, obstacle);
  const bool is_back = std::exchange(peer.was_unreachable, peer.unreachable_for() != 0s) && !peer.was_unreachable;
  if (!peer.tcp) return;
  Peer::Data& tcp = *peer.tcp;
  tcp.connection->with_wire([&] {
    tcp.line.tend(*tcp.bond, peer.ways, own_, is_check, obstacle);
    // The news that a full socket has room again may have been lost, and TCP would take minutes to ask.
    if (is_back) tcp.bond->beat();
  });
  if (!tcp.line.has_connected() || tcp.connection->is_attached()) return;
  attach(*tcp.connection, tcp.bond);
  tcp.connection->with_wire([] {});
}

void Network::make_connections(bool is_check) {
  std::vector<Admitted> callers = listener_.admit();
  for (Admitted& caller : callers) admit(std::move(caller));
  const bool tends_all = needs_tending_.exchange(false) || is_check || !callers.empty();
  std::optional<Error> obstacle = listener_.obstacle();
  for (const std::shared_ptr<Peer>& peer : connected_) {
    if (peer->state == Peer::State::open && (tends_all || peer->is_dialing())) tend(*peer, is_check, obstacle);
  }
  if (is_check) {
    own_.busy_lines = int(std::ranges::count_if(connected_, [](const std::shared_ptr<Peer>& peer) {
      return peer->state == Peer::State::open && peer->tcp && peer->tcp->line.is_busy();
    }));
  }
  owner_.set_obstacle(obstacle);
}

void Network::read_notes(Peer& peer, std::vector<std::string>& notes) {
  NoteStream& stream = peer.control->notes;
  while (std::optional<std::string> note = stream.receive()) {
    if (note->size() < sizeof(NoteHeader)) continue;
    const auto header = Reader(*note).take<NoteHeader>();
    if (header.kind == NoteHeader::Kind::farewell) {
      peer.has_said_farewell = true;
    } else if (owner_.has_endpoint(header.to)) {
      notes.push_back(std::move(*note));
    } else if (header.kind == NoteHeader::Kind::question) {
      stream.send(bytes_of(NoteHeader{NoteHeader::Kind::no_such_endpoint, int32_t(header.to_rank), header.from_rank,
                                      header.to, header.from}));
    }
  }
  stream.flush();
}

std::vector<std::string> Network::read_notes(std::span<const pollfd> interests) {
  std::set<int> ready;
  for (const pollfd& interest : interests) {
    if (interest.revents != 0) ready.insert(interest.fd);
  }
  const auto is_ready = [&](const Strand& strand) { return ready.contains(strand.socket().interest().fd); };
  std::vector<std::string> notes;
  for (const std::shared_ptr<Peer>& peer : connected_) {
    if (!peer->control) continue;
    const Bond& bond = peer->control->notes.bond;
    if (bond.holds_input() || std::ranges::any_of(bond.strands(), is_ready)) read_notes(*peer, notes);
  }
  return notes;
}

// What has arrived is read first. The links are then woken, and find the wire broken.
void Network::close_ucx(int64_t identity) {
  const auto entry = ucx_connections_.extract(identity);
  if (!entry) return;
  entry.mapped()->serve();
  ucx_->close(identity);
  entry.mapped()->serve();
}

// UCX alone learns of the end of a peer that has no control connection.
void Network::sweep_ucx() {
  std::vector<int64_t> failed;
  for (const auto& [identity, connection] : ucx_connections_) {
    if (ucx_->has_failed(identity)) failed.push_back(identity);
  }
  for (const int64_t identity : failed) close_ucx(identity);
}

// What the peer has sent can still be received. Its last words may be on a socket that has only just been dialed.
void Network::part_with(Peer& peer, Peer::State state) {
  std::optional<Error> no_matter;
  if (peer.tcp && peer.tcp->line.is_dialing() && !peer.tcp->line.may_be_dropped()) tend(peer, false, no_matter);
  peer.state = state;
  has_lost_a_peer_ |= state == Peer::State::closed;
  if (peer.control) peer.control->notes.bond.end("Connection closed");
  peer.control.reset();
  close_ucx(peer.ways.card.identity);
  if (!peer.tcp) return;
  Peer::Data& tcp = *peer.tcp;
  tcp.line.stop_dialing();
  tcp.connection->with_wire([&] { tcp.bond->end("Connection closed"); });
  if (!tcp.connection->is_attached()) attach(*tcp.connection, tcp.bond);
  tcp.connection->serve();
}

bool Network::settle_losses(bool is_check) {
  bool has_news = false;
  if (is_check) sweep_ucx();
  for (auto next = connected_.begin(); next != connected_.end();) {
    const auto entry = next++;
    Peer& peer = **entry;
    Peer::State state = peer.conclusion();
    const bool is_unwanted =
        entry->use_count() == 1 && (peer.is_untouched() || peer.unreachable_for() >= kLongestIdleRedialing);
    if (state == Peer::State::open && is_unwanted) state = Peer::State::left;
    has_news |= state != Peer::State::open || (is_check && peer.unreachable_for() != 0s);
    if (state == Peer::State::open) continue;
    part_with(peer, state);
    connected_.erase(entry);
  }
  return has_news;
}

void Network::prepare(std::vector<pollfd>& interests, Seconds& timeout) {
  const std::scoped_lock lock(mutex_);
  const auto needs_watching = [&](Connection& connection) {
    const Connection::Watch watch = connection.watch();
    if (watch == Connection::Watch::later) timeout = std::min(timeout, kRestFromBusyConnection);
    return watch == Connection::Watch::descriptor;
  };
  watched_.clear();
  watched_ucx_.clear();
  dialing_interests_ = interests.size();
  listener_.add_interests(interests);
  Seconds until_redial = timeout;
  for (const std::shared_ptr<Peer>& peer : connected_) {
    if (peer->control) peer->control->line.prepare(interests, until_redial);
    if (peer->tcp) peer->tcp->line.prepare(interests, until_redial);
  }
  if (!obstacle()) timeout = until_redial;
  control_interests_ = interests.size();
  for (const std::shared_ptr<Peer>& peer : connected_) {
    if (!peer->control) continue;
    const NoteStream& notes = peer->control->notes;
    notes.bond.add_interests(interests, notes.has_unsent());
    if (notes.bond.holds_input()) timeout = 0s;
  }
  data_interests_ = interests.size();
  for (const std::shared_ptr<Peer>& peer : connected_) {
    if (!peer->tcp || !needs_watching(*peer->tcp->connection)) continue;
    peer->tcp->connection->add_interests(interests);
    watched_.push_back({peer->tcp->connection, interests.size()});
  }
  if (!ucx_) return;
  for (const auto& [identity, connection] : ucx_connections_) {
    if (needs_watching(*connection)) watched_ucx_.push_back(connection);
  }
  if (since_ucx_work_ && since_ucx_work_->elapsed() < 100ms) timeout = std::min<Seconds>(timeout, 1ms);
  if (watched_ucx_.empty()) return;
  const std::optional<pollfd> events = ucx_->arm();
  events ? interests.push_back(*events) : void(timeout = 0s);
}

// Data that nobody here waits for must not fill the socket, where it would hold up the sender's other links. Nor may a
// frame stay unsent because its link's user has gone about other things.
void Network::relieve_quiet_connections() {
  std::vector<Watched> quiet;
  {
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<Peer>& peer : connected_) {
      Connection* const connection = peer->tcp ? peer->tcp->connection.get() : nullptr;
      if (connection != nullptr && connection->is_attached() && !connection->is_broken() &&
          connection->has_been_quiet())
        quiet.push_back({peer->tcp->connection, 0});
    }
  }
  std::vector<pollfd> interests;
  for (Watched& one : quiet) {
    one.connection->add_interests(interests);
    one.interests_end = interests.size();
  }
  if (!interests.empty()) wait_for_any(interests, 0s);
  size_t index = 0;
  for (const auto& [connection, interests_end] : quiet) {
    int events = 0;
    for (; index < interests_end; ++index) events |= interests[index].revents;
    if (events != 0 && (events != POLLIN || connection->is_backed_up())) connection->serve();
  }
}

void Network::relieve_ucx(Ucx& ucx) {
  constexpr int kMostSenders = 64;
  for (int count = 0; count < kMostSenders; ++count) {
    const std::optional<int64_t> sender = ucx.waiting_sender();
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Peer> peer = sender ? find_or_add(*sender) : nullptr;
    if (!peer || (peer->ucx_address.empty() && !ucx_connections_.contains(*sender))) break;
    const std::shared_ptr<Connection> connection = ucx_of(*peer);
    lock.unlock();
    if (!connection->has_been_quiet()) break;
    connection->serve();
  }
  std::vector<std::shared_ptr<Connection>> writing;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [identity, connection] : ucx_connections_) {
      if (connection->has_unsent_frames() && !connection->is_broken()) writing.push_back(connection);
    }
  }
  for (const std::shared_ptr<Connection>& connection : writing) connection->serve();
}

// It holds no lock of the network's meanwhile, since moving data takes long.
void Network::serve_data(std::span<const pollfd> interests, bool is_tick) {
  size_t begin = data_interests_;
  for (const auto& [connection, end] : std::exchange(watched_, {})) {
    if (any_ready(interests.subspan(begin, end - begin))) connection->serve();
    begin = end;
  }
  if (is_tick) relieve_quiet_connections();

  std::unique_lock lock(mutex_);
  Ucx* const ucx = ucx_.get();
  lock.unlock();
  if (ucx == nullptr) return;
  if (ucx->progress()) since_ucx_work_.emplace();
  for (const std::shared_ptr<Connection>& connection : std::exchange(watched_ucx_, {})) connection->serve();
  if (is_tick) relieve_ucx(*ucx);
}

// Notes are handed on before any loss shows, so a rank that said goodbye and then exited is never taken for dead.
bool Network::serve(std::span<const pollfd> interests, bool is_tick, const Deliver& deliver) {
  serve_data(interests, is_tick);
  const bool is_check = is_tick && since_check_.elapsed() >= kCheckInterval;
  if (is_check) since_check_ = {};
  std::unique_lock lock(mutex_);
  if (any_ready(interests.subspan(dialing_interests_, control_interests_ - dialing_interests_)) || needs_tending_ ||
      is_check || listener_.is_full() || obstacle() || std::ranges::any_of(connected_, &Peer::is_dialing))
    make_connections(is_check);
  const std::vector<std::string> notes =
      read_notes(interests.subspan(control_interests_, data_interests_ - control_interests_));
  lock.unlock();
  for (const std::string& note : notes) {
    Reader reader(note);
    const auto header = reader.take<NoteHeader>();
    deliver(header, reader.rest());
  }
  lock.lock();
  const uint64_t made = data_connections_made();
  const bool has_connected = std::exchange(data_connections_told_, made) != made;
  return settle_losses(is_check) || has_connected;
}

}  // namespace unisono::impl
