#include "bootstrap/client.h"

namespace unisono::impl {

BootstrapClient::BootstrapClient(int rank, int size, BootstrapPlace place, const Patience& patience, Log log)
    : Exchange(rank, size, {place.token, false}), place_(std::move(place)), patience_(patience), log_(log) {
  if (rank == 0 && place_.listen) start_server(*place_.listen);
  try {
    node_ = reach();
  } catch (const Error& error) {
    if (place_.server)
      place_.server->give_up({error.status(), fmt::format("rank {} failed during set-up: {}", rank, error.what())});
    throw;
  }
}

void BootstrapClient::start_server(const Address& address) {
  try {
    place_.server = std::make_unique<BootstrapServer>(std::span(&address, 1), place_.secret, place_.rules.network,
                                                      patience_.timeout, log_);
  } catch (const Error& error) {
    if (address.port() == 0 || !std::string_view(error.what()).ends_with(system_message(EADDRINUSE))) throw;
    fail(error.status(),
         "{}\nIf another program needs that port, as PyTorch does MASTER_PORT, give UNISONO_ADDRESS another.",
         error.what());
  }
}

TreeNode BootstrapClient::reach() {
  std::optional<Dialer> dialer;
  for (;;) {
    if (!dialer && !place_.addresses.empty())
      dialer.emplace(place_.addresses, place_.secret, Greeting{Purpose::bootstrap, size(), rank(), 0},
                     place_.rules.network);
    if (Socket socket = dialer ? dialer->advance() : Socket()) {
      round_trip_ = socket.traffic().least_round_trip;
      return {std::move(socket), {rank(), size(), place_.secret, place_.rules}, patience_};
    }
    judge(dialer);
    if (std::optional<pollfd> interest = dialer ? dialer->interest() : std::nullopt) {
      patience_.pause({&*interest, 1}, Dialer::kLongestPause);
      if (interest->revents != 0 || !dialer->may_be_dropped()) continue;
    } else {
      patience_.pause_after(stopwatch_.elapsed());
    }
    const auto before = std::pair(place_.addresses, place_.secret);
    if (place_.refresh) place_.refresh(place_);
    // Name servers shuffle their answers.
    const bool is_same = std::ranges::is_permutation(before.first, place_.addresses) && before.second == place_.secret;
    if (dialer && (!is_same || dialer->is_refused())) dialer.reset();
  }
}

// Throws unless it is worth going on.
void BootstrapClient::judge(const std::optional<Dialer>& dialer) {
  using Absence = BootstrapPlace::Absence;
  // This rank's own socket may have taken the descriptor that its server needs in order to answer.
  if (const std::optional<Error> error = place_.server ? place_.server->error() : std::nullopt) throw Error(*error);
  const auto problems = [&] { return dialer ? dialer->problems() : "\n  " + place_.problem; };
  if (dialer && place_.absence == Absence::final && dialer->seems_deserted()) {
    fail(UNISONO_RANK_LOST,
         "cannot join the job{}\nThe process at which the ranks meet has died or given up, or the id has been used.",
         problems());
  }
  if (dialer && place_.absence == Absence::early && dialer->is_turned_away())
    fail(UNISONO_INVALID_SETTING, "cannot join the job{}", problems());
  const Seconds waited = stopwatch_.elapsed();
  if (waited >= patience_.timeout) {
    fail(UNISONO_TIMED_OUT, "could not reach rank 0 in {:.3g} s{}\nCheck that it has started, and the address.",
         waited.count(), problems());
  }
  // A name that is not found may be a slip of the finger.
  const bool is_suspect = !dialer && place_.absence == Absence::early && waited >= 5s;
  if ((is_suspect || waited >= warning_delay(patience_.timeout)) && !std::exchange(warned_, true))
    log_.warn("cannot reach rank 0 yet{}", problems());
}

std::vector<std::string> BootstrapClient::trade(std::string_view mine) {
  for (;;) {
    const std::string reply = node_.value().trade(mine);
    Reader reader(reply);
    // The server of a failed attempt stays for a moment. The next attempt's comes after it.
    if (reader.take<Downward>() == Downward::round || place_.absence == BootstrapPlace::Absence::final ||
        stopwatch_.elapsed() >= patience_.timeout) {
      place_.refresh = nullptr;
      return unpack_round(reader.rest(), size());
    }
    patience_.pause({}, kLongestBlindWait);
    if (place_.refresh) place_.refresh(place_);
    node_ = reach();
  }
}

}  // namespace unisono::impl
