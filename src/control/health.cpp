#include "control/health.h"

namespace unisono::impl {

size_t Health::bytes_for(int seats) { return kCacheLine + size_t(seats) * sizeof(Seat) + Doorbells::bytes_for(seats); }

Health::Health(std::byte* memory, const Roster& roster, std::string_view name, IdleHook idle)
    : roster_(roster),
      quoted_name_(quote(name)),
      idle_(idle),
      own_seat_(roster.seat_of(roster.rank)),
      failed_seat_(reinterpret_cast<std::atomic<int>*>(memory)),
      seats_(reinterpret_cast<Seat*>(memory + kCacheLine)),
      doorbells_(reinterpret_cast<std::byte*>(seats_ + roster.neighbours.size()), int(roster.neighbours.size())) {}

Error Health::failure() const {
  const Seat& reporter = seats_[failed_seat_->load() - 1];
  return {reporter.failure_status, std::string(reporter.failure_text.view())};
}

// The text is complete before it is published, so a rank that dies halfway leaves no half-written failure.
void Health::report(const Error& error) const {
  if (own().failure_claimed.exchange(true)) {
    while (!failed()) std::this_thread::yield();  // Another thread of this rank is a few instructions from the end.
    return;
  }
  own().failure_status = error.status();
  own().failure_text = decltype(Seat::failure_text)(error.what());
  int none = 0;
  failed_seat_->compare_exchange_strong(none, own_seat_ + 1);
  doorbells_.ring_all();
}

void Health::abort(std::string_view reason) const {
  report({UNISONO_ABORTED, fmt::format("{} aborted {}{}", roster_.describe(roster_.rank), quoted_name_,
                                       reason.empty() ? "" : ": " + quote(reason))});
}

std::string Health::name_call(uint64_t number) const { return fmt::format("call {} on {}", number, quoted_name_); }

Error Health::death_of(int rank) const {
  return {UNISONO_RANK_LOST,
          fmt::format("{} died, or exited without destroying {}", roster_.describe(rank), quoted_name_)};
}

// A rank that leaves in good order says so before it lets go of the lock.
bool Health::is_dead(int seat) const {
  Seat& other = seats_[seat];
  return other.stage == Stage::present && !other.life.held() && other.stage == Stage::present;
}

Standing Health::standing(int seat, uint64_t call_number) const {
  constexpr Seconds kLongestSilence = 250ms;
  const Seat& other = seats_[seat];
  Standing standing;
  if (Clock::now().time_since_epoch() - Clock::duration(other.heartbeat) > kLongestSilence)
    standing.presence = Presence::stopped;
  if (other.stage == Stage::left) standing.presence = Presence::left;
  if (seat != own_seat_ && is_dead(seat)) standing.presence = Presence::dead;
  standing.calls_begun = other.calls_begun;
  standing.signature = other.history[call_number % other.history.size()].load(call_number);
  standing.bulletin = other.has_bulletin ? other.bulletin.load(other.bulletin.version()) : Bulletin{};
  return standing;
}

}  // namespace unisono::impl
