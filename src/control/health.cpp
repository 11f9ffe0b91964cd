#include "control/health.h"

namespace unisono::impl {

size_t Health::bytes_for(int seats) { return kCacheLine + size_t(seats) * sizeof(Seat) + Doorbells::bytes_for(seats); }

Health::Health(std::byte* memory, const Roster& roster, std::string_view name)
    : roster_(roster),
      quoted_name_(quote(name)),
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

std::string Health::name_call(uint64_t number) const { return fmt::format("call {} on {}", number, quoted_name_); }

Error mismatch_error(const Health& health, uint64_t call_number, std::span<const std::optional<Signature>> calls) {
  std::vector<std::string> texts;
  for (const auto& call : calls) texts.push_back(call ? describe(*call) : "");
  for (size_t rank = 0; rank < calls.size(); ++rank) {
    if (!calls[rank] || std::count(calls.begin(), calls.end(), calls[rank]) > 1) continue;
    const Member& loner = health.roster().members[rank];
    texts[rank] += fmt::format("    host {}, pid {}", loner.host_name.view(), loner.pid);
  }
  return {UNISONO_MISMATCH,
          fmt::format("{} differs between ranks{}\nEvery rank must make the same calls in the same order.",
                      health.name_call(call_number), tabulate_by_rank(texts))};
}

}  // namespace unisono::impl
