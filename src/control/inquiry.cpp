#include "control/inquiry.h"

namespace unisono::impl {
namespace {

constexpr Seconds kLongestInquiry = 300ms;

}  // namespace

Standing Inquiry::ask(int rank, uint64_t call_number) const {
  const int seat = health_.roster().seat_of(rank);
  return seat >= 0 ? health_.standing(seat, call_number) : network_->ask(rank, call_number);
}

Error Inquiry::explain(const Call& call, const Disagreement& seen) const {
  const Roster& roster = health_.roster();
  const uint64_t number = std::min(call.number, seen.number);
  std::vector<std::optional<Signature>> calls(roster.size());
  if (seen.number == number) calls[seen.rank] = seen.signature;
  for (const Stopwatch stopwatch; stopwatch.elapsed() < kLongestInquiry && !health_.failed();
       std::this_thread::sleep_for(1ms)) {
    bool complete = true;
    for (int rank = 0; rank < roster.size(); ++rank) {
      if (calls[rank] || (rank != seen.rank && !is_surveyed(rank))) continue;
      const Standing standing = ask(rank, number);
      calls[rank] = standing.signature;
      complete &= standing.signature || standing.is_gone();
    }
    if (complete) break;
  }

  std::vector<std::string> texts(calls.size());
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (!calls[rank]) continue;
    texts[rank] = describe(*calls[rank]);
    if (std::count(calls.begin(), calls.end(), calls[rank]) == 1) texts[rank] += roster.whereabouts(rank);
  }
  return {UNISONO_MISMATCH,
          fmt::format("{} differs between ranks{}\nEvery rank must make the same calls in the same order.",
                      health_.name_call(number), tabulate_by_rank(texts))};
}

}  // namespace unisono::impl
