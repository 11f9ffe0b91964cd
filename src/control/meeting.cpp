#include "control/meeting.h"

namespace unisono::impl {
namespace {

// The server knows who is missing, so its timeout should come first.
constexpr Seconds kServerGrace = 2s;

// The longer set-up has waited, the longer an address gets. A dial that has answered gets all the time that is left.
Dial::State complete(Dial& dial, Seconds waited, Seconds timeout) {
  const Seconds left = std::max<Seconds>(timeout - waited, 0s);
  const Seconds patience = std::min<Seconds>(timeout, 1s + std::min(waited, left));
  for (const Stopwatch stopwatch;;) {
    const Dial::State state = dial.advance();
    const Seconds rest = (dial.answered() ? std::max(patience, left) : patience) - stopwatch.elapsed();
    if (state != Dial::State::pending || rest <= 0s) return state;
    pollfd interest = dial.interest();
    wait_for_any({&interest, 1}, rest);
  }
}

}  // namespace

Meeting::Meeting(int rank, int size, MeetingPlace place, Seconds timeout, Log log)
    : Exchange(rank, size), timeout_(timeout), secret_(place.secret), server_(std::move(place.server)) {
  if (rank == 0 && place.listen) server_ = std::make_unique<MeetingServer>(*place.listen, place.secret, timeout, log);
  stream_.emplace(reach(place, log), longest_round(size));
  if (size <= kMostRanksWithoutRelay) return;
  relay_.emplace(*stream_, secret_, rank, size, timeout + kServerGrace);
  relay_->link(Reader(unpack_round(ask_server(pack(relay_->offer())), 1).front()).take<RelayOrders>());
}

Socket Meeting::reach(const MeetingPlace& place, Log log) {
  const Stopwatch stopwatch;
  for (bool warned = false;;) {
    std::string problems;
    size_t refusals = 0;
    for (const Address& address : place.addresses) {
      Dial dial(address, place.secret, {Purpose::meeting, rank(), 0, size()});
      const Dial::State state = complete(dial, stopwatch.elapsed(), timeout_);
      if (state == Dial::State::connected) return dial.take_socket();
      if (state == Dial::State::refused) ++refusals;
      problems += fmt::format("\n  {}: {}", address.to_string(), dial.problem());
    }
    if (refusals == place.addresses.size()) fail(UNISONO_INVALID_SETTING, "cannot join the job{}", problems);
    const Seconds waited = stopwatch.elapsed();
    if (waited >= timeout_) {
      fail(UNISONO_TIMED_OUT, "could not reach rank 0 in {:.3g} s{}\nCheck that it has started, and the address.",
           waited.count(), problems);
    }
    if (waited >= warning_delay(timeout_) && !std::exchange(warned, true))
      log.warn("cannot reach rank 0 yet{}", problems);
    std::this_thread::sleep_for(std::clamp<Seconds>(waited / 8, 200us, 200ms));
  }
}

std::vector<std::string> Meeting::trade(std::string_view mine) {
  return unpack_round(relay_ ? relay_->pass_on(ask_server(mine)) : ask_server(mine), size());
}

std::string Meeting::ask_server(std::string_view message) {
  stream_->send(message);
  const Stopwatch stopwatch;
  const Seconds limit = timeout_ + kServerGrace;
  std::optional<std::string> reply;
  while (!(reply = stream_->receive())) {
    if (stream_->closed()) fail(UNISONO_RANK_LOST, "rank 0 died or gave up during set-up");
    if (stopwatch.elapsed() >= limit) fail(UNISONO_TIMED_OUT, "rank 0 stopped answering during set-up");
    pollfd interest = stream_->interest();
    wait_for_any({&interest, 1}, limit - stopwatch.elapsed());
    stream_->flush();
  }
  return std::move(*reply);
}

}  // namespace unisono::impl
