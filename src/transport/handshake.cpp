#include "transport/handshake.h"

#include "base/bytes.h"
#include "base/text.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

// In place of the protocol, to a caller that does not encrypt.
constexpr uint64_t kOnlyEncrypted = ~kProtocol;

constexpr const char* kOtherSecret = "it holds another secret: UNISONO_TOKEN differs, or that is another job";

struct Challenge {
  uint64_t protocol;
  uint64_t nonce;
};

struct Answer {
  Greeting greeting;
  uint64_t nonce;
  uint64_t proof;
};

// A caller speaks first, so that a listener that waits for TLS learns at once that none will come.
struct AnnouncedAnswer {
  uint64_t protocol;
  Answer answer;
};

uint64_t caller_proof(const Secret& secret, uint64_t challenge, const Answer& answer) {
  return keyed_hash(secret, pack('d', kProtocol, challenge, answer.greeting, answer.nonce));
}

uint64_t listener_proof(const Secret& secret, uint64_t challenge, const Answer& answer) {
  return keyed_hash(secret, pack('l', kProtocol, challenge, answer.greeting, answer.nonce));
}

// Reads no further than the end of a T, and returns it once it is whole.
template <class T>
std::optional<T> receive_whole(Socket& socket, std::string& received) {
  std::array<char, sizeof(T)> buffer{};
  received.append(buffer.data(), socket.receive(buffer.data(), sizeof(T) - received.size()));
  if (received.size() < sizeof(T)) return std::nullopt;
  const T value = Reader(received).take<T>();
  received.clear();
  return value;
}

// A new connection's buffer always has room for these few bytes.
template <class T>
bool send_whole(Socket& socket, const T& value) {
  return socket.send(bytes_of(value)) == sizeof value;
}

bool is_between_monitors(Purpose purpose) { return purpose == Purpose::control || purpose == Purpose::data; }

// Empty if the port is taken at any of them.
std::vector<Socket> listen_at_all(std::span<const Address> addresses, uint16_t port) {
  std::vector<Socket> sockets;
  for (const Address& address : addresses) {
    if (!sockets.emplace_back(Socket::listen_if_free(Address(ip_of(address.get()), port)))) return {};
    port = sockets.back().own_address().port();
  }
  return sockets;
}

// The ranks of a host start at different places of the range, and so seldom try the same port.
std::vector<Socket> listen_within(std::span<const Address> addresses, PortRange ports) {
  const Address& first = addresses.front();
  std::vector<Socket> sockets;
  if (first.family() == AF_UNIX || first.port() != 0) {
    for (const Address& address : addresses) sockets.push_back(Socket::listen(address));
    return sockets;
  }
  if (first.stays_on_host()) ports = {};
  const unsigned count = ports.first == 0 ? 64 : ports.last - ports.first + 1U;
  const unsigned start = random_word() % count;
  for (unsigned turn = 0; turn < count && sockets.empty(); ++turn)
    sockets = listen_at_all(addresses, ports.first == 0 ? 0 : uint16_t(ports.first + (start + turn) % count));
  if (!sockets.empty()) return sockets;
  if (ports.first == 0) fail_system("listen on " + first.to_string(), EADDRINUSE);
  fail(UNISONO_INVALID_SETTING,
       "every port of UNISONO_PORTS={}-{} is taken on this host. Allow two for each of its ranks.", ports.first,
       ports.last);
}

}  // namespace

NetworkRules NetworkRules::of_process() {
  Environment environment;
  for (const char* name : {"UNISONO_ENCRYPT", "UNISONO_PORTS"}) {
    const char* const value = getenv(name);  // NOLINT(concurrency-mt-unsafe): as where all settings are read.
    if (value != nullptr) environment.emplace(name, trim(value));
  }
  const Settings settings = read_settings(environment);
  return {settings.encrypt, settings.ports};
}

Listener::Listener(std::span<const Address> addresses, const Secret& secret, int64_t identity,
                   const NetworkRules& rules)
    : sockets_(listen_within(addresses, rules.ports)),
      encrypts_(rules.encrypt && addresses.front().family() != AF_UNIX),
      most_waiting_(std::clamp<size_t>(descriptor_limit() / 16, 2, kMostWaiting)),
      secret_(secret),
      identity_(identity) {}

bool Listener::is_full() const {
  constexpr Seconds kTimeToAnswer = 50ms;
  return visitors_.size() == most_waiting_ && visitors_.front().age.elapsed() < kTimeToAnswer * (encrypts_ ? 4 : 1);
}

void Listener::add_interests(std::vector<pollfd>& interests) const {
  // A connection that cannot be taken would end every wait at once.
  for (const Socket& socket : sockets_) {
    if (!obstacle_ && !is_full()) interests.push_back(socket.interest());
  }
  for (const Visitor& visitor : visitors_) interests.push_back(visitor.socket.interest());
}

std::optional<Admitted> Listener::examine(Visitor& visitor) const {
  Socket& socket = visitor.socket;
  if (!visitor.is_challenged) {
    visitor.is_challenged = send_whole(socket, Challenge{kProtocol, visitor.challenge});
    visitor.finished = socket.closed();
    if (socket.error() == Tls::kNotTls) socket.send_in_the_clear(bytes_of(Challenge{kOnlyEncrypted, 0}));
    return std::nullopt;
  }
  const auto announced = receive_whole<AnnouncedAnswer>(socket, visitor.received);
  visitor.finished = announced || socket.closed();
  if (!announced) return std::nullopt;
  const Answer& answer = announced->answer;
  const bool genuine =
      answer.greeting.to == identity_ && answer.proof == caller_proof(secret_, visitor.challenge, answer);
  const uint64_t verdict = genuine ? listener_proof(secret_, visitor.challenge, answer) : 0;
  if (!send_whole(socket, verdict) || !genuine) return std::nullopt;
  if (answer.greeting.purpose == Purpose::control) socket.keep_alive(true);
  return Admitted{answer.greeting, std::move(socket)};
}

// The oldest visitor makes room; if it was a slow rank, it dials again.
void Listener::take_visitors(const Socket& socket) {
  for (size_t taken = 0; taken < most_waiting_ && !is_full(); ++taken) {
    pollfd interest = socket.interest();
    wait_for_any({&interest, 1}, 0s);
    if (interest.revents == 0) break;
    if (visitors_.size() == most_waiting_) visitors_.pop_front();
    Visitor visitor{};
    try {
      visitor.socket = socket.accept();
    } catch (const Error& error) {
      obstacle_ = error;
    }
    if (!visitor.socket) break;
    if (encrypts_) visitor.socket.encrypt(Tls::Role::listener, secret_);
    visitor.challenge = random_word();
    examine(visitor);
    if (!visitor.finished) visitors_.push_back(std::move(visitor));
  }
}

std::vector<Admitted> Listener::admit() {
  std::vector<Admitted> admitted;
  for (Visitor& visitor : visitors_) {
    if (auto caller = examine(visitor)) admitted.push_back(std::move(*caller));
  }
  std::erase_if(visitors_, [](const Visitor& visitor) { return visitor.finished; });
  obstacle_.reset();
  for (const Socket& socket : sockets_) take_visitors(socket);
  return admitted;
}

Connector::Connector(const Address& address, const Secret& secret, const Greeting& greeting, const NetworkRules& rules,
                     const std::optional<IpAddress>& from)
    : socket_(Socket::connect(address, from)), secret_(secret), greeting_(greeting) {
  if (is_between_monitors(greeting.purpose)) socket_.keep_alive(true);
  if (rules.encrypt && address.family() != AF_UNIX) socket_.encrypt(Tls::Role::caller, secret);
}

bool Connector::listener_hung_up() const {
  return socket_.closed() && (socket_.error() == 0 || socket_.error() == ECONNRESET || socket_.error() == EPIPE);
}

Connector::State Connector::give_up(State state, std::string problem) {
  problem_ = std::move(problem);
  return state;
}

Connector::State Connector::answer_challenge() {
  if (!is_announced_) is_announced_ = send_whole(socket_, kProtocol);
  const auto challenge = receive_whole<Challenge>(socket_, received_);
  if (!challenge) return look_for_end();
  if (challenge->protocol == kOnlyEncrypted)
    return give_up(State::refused,
                   "it takes only encrypted connections: UNISONO_ENCRYPT must be the same on all ranks");
  if (challenge->protocol != kProtocol)
    return give_up(State::refused, "what listens there is another program, or another version of Unisono");
  Answer answer{greeting_, random_word(), 0};
  answer.proof = caller_proof(secret_, challenge->nonce, answer);
  expected_proof_ = listener_proof(secret_, challenge->nonce, answer);
  const bool is_sent = (is_announced_ || send_whole(socket_, kProtocol)) && send_whole(socket_, answer);
  return is_sent ? look_for_end() : give_up(State::unreachable, socket_.why_closed());
}

Connector::State Connector::look_for_end() {
  if (socket_.error() == Tls::kOtherKey) return give_up(State::refused, kOtherSecret);
  if (socket_.error() == Tls::kNotTls) {
    return give_up(State::refused,
                   "it does not encrypt: UNISONO_ENCRYPT must be the same on all ranks, or that is another program");
  }
  if (socket_.closed()) return give_up(State::unreachable, socket_.why_closed());
  if (!is_between_monitors(greeting_.purpose) || !socket_.established()) return State::pending;
  silence_.sample(socket_.traffic());
  return silence_.length() >= 1s ? give_up(State::unreachable, "it has stopped answering") : State::pending;
}

Connector::State Connector::advance() {
  if (!expected_proof_) return answer_challenge();
  const auto verdict = receive_whole<uint64_t>(socket_, received_);
  if (!verdict) return look_for_end();
  if (verdict != expected_proof_) return give_up(State::refused, kOtherSecret);
  // Two processes have many sockets for data, and hear of each other by the one for control.
  if (greeting_.purpose == Purpose::data) socket_.keep_alive(false);
  return State::connected;
}

}  // namespace unisono::impl
