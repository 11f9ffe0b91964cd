// The monitor thread's part of Network: it makes connections, reads notes, finds losses, and moves the data of links
// whose users sleep.

#include "runtime/network.h"
#include "transport/tcp_wire.h"

namespace unisono::impl {
namespace {

constexpr size_t kLongestNote = 8 * kKiB;
constexpr int kMostNotesAtOnce = 256;
constexpr Seconds kRestFromBusyConnection = 2ms;

bool any_ready(std::span<const pollfd> interests) {
  return std::ranges::any_of(interests, [](const pollfd& one) { return one.revents != 0; });
}

}  // namespace

// Either process may need the data connection first, or both at once, but there must be only one. So the one that the
// higher identity dials always carries the data, and the lower one's only asks for it.
void Network::adopt(const std::shared_ptr<Peer>& peer, Purpose purpose, Socket socket, bool is_dialed) {
  connected_.insert(peer);
  if (purpose == Purpose::control) {
    MessageStream& stream = peer->control.emplace_back(std::move(socket), kLongestNote);
    for (const std::string& note : std::exchange(peer->unsent_notes, {})) stream.send(note);
    return;
  }
  const std::shared_ptr<Connection> connection = connection_to(peer, NetworkTransport::tcp);
  if (connection->is_attached()) return;
  if (peer->card.identity == card_.identity) {
    if (!peer->own_end) return void(peer->own_end = std::move(socket));
    return attach(*connection, make_tcp_wire(std::move(socket), std::exchange(peer->own_end, {})));
  }
  if (is_dialed == (peer->card.identity < card_.identity)) return attach(*connection, make_tcp_wire(std::move(socket)));
  if (!is_dialed) dial(peer, Purpose::data);
}

// Returns whether the dialer is done with.
bool Network::advance_dialer(const std::shared_ptr<Peer>& peer, Purpose purpose, Dialer& dialer,
                             std::optional<Error>& obstacle) {
  Socket socket;
  try {
    socket = dialer.advance();
  } catch (const Error& error) {
    obstacle = error;
  }
  peer->dial_problems = dialer.problems();
  const bool is_unwanted = (peer.use_count() == 1 || peer->state != Peer::State::open) && dialer.may_be_dropped();
  const bool is_over = socket || dialer.is_refused() || is_unwanted;
  // Where a control connection stands, its end will tell better what became of the process.
  if (dialer.is_refused() && purpose == Purpose::control && peer->control.empty() && peer->state == Peer::State::open)
    peer->state = Peer::State::left;
  if (socket) {
    peer->proven_address = dialer.address();
    adopt(peer, purpose, std::move(socket), true);
  } else if (is_unwanted) {
    (purpose == Purpose::control ? peer->has_dialed_control : peer->has_dialed_data) = false;
  }
  return is_over;
}

void Network::make_connections() {
  for (Admitted& caller : listener_.admit()) {
    if (caller.greeting.purpose != Purpose::control && caller.greeting.purpose != Purpose::data) continue;
    adopt(find_or_add(caller.greeting.from), caller.greeting.purpose, std::move(caller.socket), false);
  }
  std::optional<Error> obstacle = listener_.obstacle();
  for (const std::shared_ptr<Peer>& peer : connected_) {
    for (auto entry = peer->dialers.begin(); entry != peer->dialers.end();) {
      auto& [purpose, dialer] = *entry;
      entry = advance_dialer(peer, purpose, dialer, obstacle) ? peer->dialers.erase(entry) : std::next(entry);
    }
  }
  owner_.set_obstacle(obstacle);
}

std::vector<std::string> Network::read_notes(std::span<const pollfd> interests) {
  std::set<int> ready;
  for (const pollfd& interest : interests) {
    if (interest.revents != 0) ready.insert(interest.fd);
  }
  std::vector<std::string> notes;
  for (const std::shared_ptr<Peer>& peer : connected_) {
    for (MessageStream& stream : peer->control) {
      if (!ready.contains(stream.interest().fd)) continue;
      stream.flush();
      for (int count = 0; count < kMostNotesAtOnce; ++count) {
        std::optional<std::string> note = stream.receive();
        if (!note || note->size() < sizeof(NoteHeader)) break;
        const auto header = Reader(*note).take<NoteHeader>();
        if (header.kind == NoteHeader::Kind::farewell) {
          peer->has_said_farewell = true;
        } else if (owner_.has_endpoint(header.to)) {
          notes.push_back(std::move(*note));
        } else if (header.kind == NoteHeader::Kind::question) {
          // On the connection that a goodbye took, so that it does not overtake that.
          peer->control.front().send(bytes_of(NoteHeader{NoteHeader::Kind::no_such_endpoint, int32_t(header.to_rank),
                                                         header.from_rank, header.to, header.from}));
        }
      }
    }
  }
  return notes;
}

// A farewell is on every connection, but may not have been read from one that was reset. For the same reason only an
// orderly end of the stream proves a death.
bool Network::settle_losses() {
  bool any = false;
  for (const std::shared_ptr<Peer>& peer : connected_) {
    std::vector<MessageStream>& control = peer->control;
    if (control.empty() || !std::ranges::all_of(control, &MessageStream::is_exhausted)) continue;
    const bool proven =
        std::ranges::any_of(control, [](const MessageStream& one) { return one.socket().error() == 0; });
    peer->state = proven ? Peer::State::dead : Peer::State::reset;
    if (peer->has_said_farewell) peer->state = Peer::State::left;
    has_lost_a_peer_ |= !peer->has_said_farewell;
    control.clear();
    any = true;
  }
  std::erase_if(connected_, [](const std::shared_ptr<Peer>& peer) { return !peer->has_sockets(); });
  return any;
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
  own_interests_ = interests.size();
  listener_.add_interests(interests);
  for (const std::shared_ptr<Peer>& peer : connected_) {
    for (const auto& [purpose, dialer] : peer->dialers) {
      if (const std::optional<pollfd> interest = dialer.interest()) interests.push_back(*interest);
    }
    for (const MessageStream& stream : peer->control) {
      if (!stream.is_exhausted()) interests.push_back(stream.interest());
    }
  }
  data_interests_ = interests.size();
  for (const std::shared_ptr<Peer>& peer : connected_) {
    if (!peer->tcp || !needs_watching(*peer->tcp)) continue;
    watched_.push_back(peer->tcp);
    interests.push_back(peer->tcp->interest());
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
  std::vector<std::shared_ptr<Connection>> quiet;
  {
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<Peer>& peer : connected_) {
      if (peer->tcp && peer->tcp->is_attached() && !peer->tcp->is_broken() && peer->tcp->has_been_quiet())
        quiet.push_back(peer->tcp);
    }
  }
  std::vector<pollfd> interests;
  interests.reserve(quiet.size());
  for (const std::shared_ptr<Connection>& connection : quiet) interests.push_back(connection->interest());
  if (!interests.empty()) wait_for_any(interests, 0s);
  for (size_t index = 0; index < quiet.size(); ++index) {
    const short events = interests[index].revents;
    if (events != 0 && (events != POLLIN || quiet[index]->is_backed_up())) quiet[index]->serve();
  }
}

void Network::relieve_ucx(Ucx& ucx) {
  constexpr int kMostSenders = 64;
  for (int count = 0; count < kMostSenders; ++count) {
    const std::optional<int64_t> sender = ucx.waiting_sender();
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Peer> peer = sender ? find_or_add(*sender) : nullptr;
    if (!peer || (peer->ucx_address.empty() && !ucx_connections_.contains(*sender))) break;
    const std::shared_ptr<Connection> connection = connection_to(peer, NetworkTransport::ucx);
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
  const std::vector<std::shared_ptr<Connection>> watched = std::exchange(watched_, {});
  for (size_t index = 0; index < watched.size(); ++index) {
    if (interests[data_interests_ + index].revents != 0) watched[index]->serve();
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
  const std::span<const pollfd> own = interests.subspan(own_interests_, data_interests_ - own_interests_);
  std::unique_lock lock(mutex_);
  const auto is_dialing = [](const std::shared_ptr<Peer>& peer) { return !peer->dialers.empty(); };
  if (any_ready(own) || obstacle() || std::ranges::any_of(connected_, is_dialing)) make_connections();
  const uint64_t made = data_connections_made();
  const bool has_connected = std::exchange(data_connections_told_, made) != made;
  if (!any_ready(own) && !is_tick) return has_connected;
  const std::vector<std::string> notes = read_notes(own);
  lock.unlock();
  for (const std::string& note : notes) {
    Reader reader(note);
    const auto header = reader.take<NoteHeader>();
    deliver(header, reader.rest());
  }
  lock.lock();
  return settle_losses() || has_connected;
}

}  // namespace unisono::impl
