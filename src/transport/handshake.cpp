#include "transport/handshake.h"

#include "base/bytes.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

struct Challenge {
  uint64_t protocol;
  uint64_t nonce;
};

struct Answer {
  Greeting greeting;
  uint64_t nonce;
  uint64_t proof;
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

}  // namespace

Listener::Listener(const Address& address, const Secret& secret, int64_t identity)
    : socket_(Socket::listen(address)), secret_(secret), identity_(identity) {}

void Listener::add_interests(std::vector<pollfd>& interests) const {
  // A connection that cannot be taken would end every wait at once.
  if (!obstacle_) interests.push_back(socket_.interest());
  for (const Visitor& visitor : visitors_) interests.push_back(visitor.socket.interest());
}

std::optional<Admitted> Listener::examine(Visitor& visitor) const {
  const auto answer = receive_whole<Answer>(visitor.socket, visitor.received);
  visitor.finished = answer || visitor.socket.closed();
  if (!answer) return std::nullopt;
  const bool genuine =
      answer->greeting.to == identity_ && answer->proof == caller_proof(secret_, visitor.challenge, *answer);
  const uint64_t verdict = genuine ? listener_proof(secret_, visitor.challenge, *answer) : 0;
  if (!send_whole(visitor.socket, verdict) || !genuine) return std::nullopt;
  return Admitted{answer->greeting, std::move(visitor.socket)};
}

std::vector<Admitted> Listener::admit() {
  std::vector<Admitted> admitted;
  for (Visitor& visitor : visitors_) {
    if (auto caller = examine(visitor)) admitted.push_back(std::move(*caller));
  }
  std::erase_if(visitors_, [](const Visitor& visitor) { return visitor.finished; });
  obstacle_.reset();
  // The oldest visitor makes room; if it was a slow rank, it dials again. Taking few per round gives each time to
  // answer.
  for (size_t taken = 0; taken < kMostWaiting / 8; ++taken) {
    Visitor visitor{};
    try {
      visitor.socket = socket_.accept();
    } catch (const Error& error) {
      // The system looks for a free descriptor before it looks for a caller.
      pollfd interest = socket_.interest();
      wait_for_any({&interest, 1}, 0s);
      if (interest.revents != 0) obstacle_ = error;
    }
    if (!visitor.socket) break;
    visitor.challenge = random_word();
    if (!send_whole(visitor.socket, Challenge{kProtocol, visitor.challenge})) continue;
    if (visitors_.size() == kMostWaiting) visitors_.pop_front();
    visitors_.push_back(std::move(visitor));
  }
  return admitted;
}

Connector::Connector(const Address& address, const Secret& secret, const Greeting& greeting)
    : socket_(Socket::connect(address)), secret_(secret), greeting_(greeting) {}

bool Connector::listener_hung_up() const {
  return socket_.closed() && (socket_.error() == 0 || socket_.error() == ECONNRESET || socket_.error() == EPIPE);
}

Connector::State Connector::give_up(State state, std::string problem) {
  problem_ = std::move(problem);
  return state;
}

Connector::State Connector::advance() {
  if (!expected_proof_) {
    if (const auto challenge = receive_whole<Challenge>(socket_, received_)) {
      if (challenge->protocol != kProtocol) {
        return give_up(State::refused, "what listens there is another program, or another version of Unisono");
      }
      Answer answer{greeting_, random_word(), 0};
      answer.proof = caller_proof(secret_, challenge->nonce, answer);
      expected_proof_ = listener_proof(secret_, challenge->nonce, answer);
      if (!send_whole(socket_, answer)) return give_up(State::unreachable, socket_.why_closed());
    }
  } else if (const auto verdict = receive_whole<uint64_t>(socket_, received_)) {
    if (verdict == expected_proof_) return State::connected;
    return give_up(State::refused, "it holds another secret: UNISONO_TOKEN differs, or that is another job");
  }
  return socket_.closed() ? give_up(State::unreachable, socket_.why_closed()) : State::pending;
}

}  // namespace unisono::impl
