#include "bootstrap/client.h"

namespace unisono::impl {
namespace {

// The server knows who is missing, so its timeout should come first.
constexpr Seconds kServerGrace = 2s;

// The longer set-up has waited, the longer an address gets. A connector that has answered gets all the time that is
// left.
Connector::State complete(Connector& connector, Seconds waited, const Patience& patience) {
  const Seconds timeout = patience.timeout;
  const Seconds left = std::max<Seconds>(timeout - waited, 0s);
  const Seconds allowed = std::min<Seconds>(timeout, 1s + std::min(waited, left));
  for (const Stopwatch stopwatch;;) {
    const Connector::State state = connector.advance();
    const Seconds rest = (connector.answered() ? std::max(allowed, left) : allowed) - stopwatch.elapsed();
    if (state != Connector::State::pending || rest <= 0s) return state;
    patience.pause(connector.interest());
  }
}

}  // namespace

BootstrapClient::BootstrapClient(int rank, int size, BootstrapPlace place, const Patience& patience, Log log)
    : Exchange(rank, size), patience_(patience), secret_(place.secret), server_(std::move(place.server)) {
  if (rank == 0 && place.listen)
    server_ = std::make_unique<BootstrapServer>(*place.listen, place.secret, patience.timeout, log);
  try {
    stream_.emplace(reach(place, log), longest_round(size));
  } catch (const Error& error) {
    if (server_)
      server_->give_up({error.status(), fmt::format("rank {} failed during set-up: {}", rank, error.what())});
    throw;
  }
  if (size <= kMostRanksWithoutTree) return;
  tree_.emplace(*stream_, secret_, rank, size, Patience(patience.timeout + kServerGrace, patience.idle));
  tree_->link(Reader(unpack_round(ask_server(pack(tree_->address())), 1).front()).take<TreePosition>());
}

Socket BootstrapClient::reach(const BootstrapPlace& place, Log log) {
  const Stopwatch stopwatch;
  for (bool warned = false;;) {
    std::string problems;
    size_t refusals = 0;
    for (const Address& address : place.addresses) {
      Connector connector(address, place.secret, {Purpose::bootstrap, size(), rank(), 0});
      const Connector::State state = complete(connector, stopwatch.elapsed(), patience_);
      if (state == Connector::State::connected) return connector.take_socket();
      if (state == Connector::State::refused) ++refusals;
      problems += fmt::format("\n  {}: {}", address.to_string(), connector.problem());
    }
    // This rank's own socket may have taken the descriptor that its server needs in order to answer.
    if (const std::optional<Error> error = server_ ? server_->error() : std::nullopt) throw Error(*error);
    if (refusals == place.addresses.size()) fail(UNISONO_INVALID_SETTING, "cannot join the job{}", problems);
    const Seconds waited = stopwatch.elapsed();
    if (waited >= patience_.timeout) {
      fail(UNISONO_TIMED_OUT, "could not reach rank 0 in {:.3g} s{}\nCheck that it has started, and the address.",
           waited.count(), problems);
    }
    if (waited >= warning_delay(patience_.timeout) && !std::exchange(warned, true))
      log.warn("cannot reach rank 0 yet{}", problems);
    patience_.pause_after(waited);
  }
}

std::vector<std::string> BootstrapClient::trade(std::string_view mine) {
  return unpack_round(tree_ ? tree_->pass_on(ask_server(mine)) : ask_server(mine), size());
}

std::string BootstrapClient::ask_server(std::string_view message) {
  stream_->send(message);
  const Stopwatch stopwatch;
  const Seconds limit = patience_.timeout + kServerGrace;
  std::optional<std::string> reply;
  while (!(reply = stream_->receive())) {
    if (stream_->is_exhausted()) fail(UNISONO_RANK_LOST, "rank 0 died or gave up during set-up");
    if (stopwatch.elapsed() >= limit) fail(UNISONO_TIMED_OUT, "rank 0 stopped answering during set-up");
    patience_.pause(stream_->interest());
    stream_->flush();
  }
  return std::move(*reply);
}

}  // namespace unisono::impl
