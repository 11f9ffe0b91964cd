#include "growth/application.h"

#include "transport/dialer.h"

namespace unisono::impl {
namespace {

// A member that is stopped or cut off admits nobody, but others may.
constexpr Seconds kSilenceToMoveOn = 2s;
// Another member takes the address over much sooner.
constexpr Seconds kAbsenceOfEndedJob = 5s;

}  // namespace

Application::Application(Entrance entrance, int wish, const std::string& shared_settings, const Settings& settings)
    : entrance_(std::move(entrance)),
      place_{.addresses = entrance_.addresses},
      application_(pack(LobbyNote::application, int32_t{wish}) + shared_settings),
      patience_(settings),
      log_(settings.log, std::max(wish, 0)),
      is_running_(settings.join) {}

void Application::watch_time(std::string_view problem) {
  const Seconds waited = stopwatch_.elapsed();
  if (waited < warning_delay(patience_.timeout)) return;
  const std::string text = fmt::format("a newcomer has waited {:.3g} s: {}", waited.count(), problem);
  if (waited >= patience_.timeout) throw Error(UNISONO_TIMED_OUT, text);
  if (!std::exchange(has_warned_, true)) log_.warn("{}", text);
}

std::vector<Address> Application::addresses() {
  if (entrance_.refresh) entrance_.refresh(place_);
  std::vector<Address> all = place_.addresses;
  if (entrance_.is_local()) return all;
  for (const Address& address : entrance_.invitation.doorway.addresses()) {
    if (std::ranges::count(all, address.to_string(), &Address::to_string) == 0) all.push_back(address);
  }
  return all;
}

// Each round looks the job's name up anew. While the job sets up, its own server may turn newcomers away.
void Application::reach_lobby() {
  constexpr Seconds kLongestRound = 20s;
  for (Stopwatch refused;; patience_.pause({}, std::clamp<Seconds>(stopwatch_.elapsed() / 8, 2ms, 50ms))) {
    const std::vector<Address> candidates = addresses();
    if (candidates.empty()) {
      watch_time(place_.problem);
      continue;
    }
    Dialer dialer(candidates, entrance_.secret, kNewcomersGreeting, entrance_.rules);
    for (const Stopwatch round; !dialer.is_refused() && round.elapsed() < kLongestRound; patience_.pause({}, 2ms)) {
      if (Socket socket = dialer.advance())
        return void(stream_.emplace(std::move(socket), longest_round(kMostRanksToShrink)));
      watch_time(fmt::format("no member of the job can be reached{}\nCheck that the job is joinable, and the address.",
                             dialer.problems()));
    }
    if (!dialer.is_refused()) refused = {};
    if (refused.elapsed() < kAbsenceOfEndedJob) continue;
    if (dialer.is_turned_away()) fail(UNISONO_INVALID_SETTING, "cannot join the job{}", dialer.problems());
    if (is_running_)
      fail(UNISONO_RANK_LOST, "cannot join the job: it has ended, or was not made joinable{}", dialer.problems());
  }
}

void Application::ping_if_due() {
  if (!stream_ || !stream_->flush() || since_ping_.elapsed() < kTimeBetweenPings) return;
  stream_->send(pack(LobbyNote::ping));
  since_ping_ = {};
}

std::optional<std::string> Application::await(LobbyNote wanted, const std::function<bool()>& is_over) {
  MessageStream& stream = stream_.value();
  for (since_heard_ = {};; patience_.pause(stream.interest())) {
    while (const std::optional<std::string> note = stream.receive()) {
      since_heard_ = {};
      Reader reader(*note);
      const auto kind = reader.take<LobbyNote>();
      if (kind == wanted) return std::string(reader.rest());
      if (kind == LobbyNote::refusal) throw unpack_error(reader);
      if (kind != LobbyNote::welcome) continue;
      entrance_.invitation = reader.take<Invitation>();
      is_running_ = true;
    }
    if (stream.is_exhausted() || is_over()) return std::nullopt;
    ping_if_due();
  }
}

Admission Application::await_admission() {
  const auto is_silent = [&] {
    watch_time("the members have not called grow");
    return since_heard_.elapsed() >= kSilenceToMoveOn;
  };
  for (;; patience_.pause({}, 10ms)) {
    hang_up();
    reach_lobby();
    stream_.value().send(application_);
    if (const std::optional<std::string> note = await(LobbyNote::admission, is_silent))
      return Reader(*note).take<Admission>();
  }
}

std::string Application::trade(std::string_view mine) {
  stream_.value().send(pack(LobbyNote::contribution).append(mine));
  // Longer than the members wait for any other newcomer.
  std::optional<std::string> round =
      await(LobbyNote::round, [&] { return since_heard_.elapsed() >= 4 * kTimeForNewcomer; });
  if (!round) fail(UNISONO_RANK_LOST, "the member that admits this newcomer failed, or stopped answering");
  return std::move(*round);
}

}  // namespace unisono::impl
