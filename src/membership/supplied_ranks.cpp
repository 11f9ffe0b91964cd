#include "membership/supplied_ranks.h"

namespace unisono::impl {
namespace {

struct SuppliedNoteHeader {
  int32_t sender;
  uint32_t length;
};

// More than a status and the longest failure.
constexpr size_t kLongestSuppliedNote = 8 * kKiB;

}  // namespace

void SuppliedRanks::send(int rank, std::string_view statement) {
  const std::string note = pack(SuppliedNoteHeader{roster_.rank, uint32_t(statement.size())}).append(statement);
  const std::span bytes = std::as_bytes(std::span(note));
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  departures_.push_back(SuppliedTransfer::send(transport_, *copy, rank, Channel::notes, copy));
}

std::string SuppliedRanks::own_statement() const {
  return pack_statement(
      {local_.status(roster_.local_rank), failure_.is_set() ? std::optional(failure_.error()) : std::nullopt});
}

void SuppliedRanks::hear() {
  Reader reader({reinterpret_cast<const char*>(inbox_.data()), inbox_.size()});
  const auto header = reader.take<SuppliedNoteHeader>();
  if (header.sender < 0 || header.sender >= roster_.size())
    fail(UNISONO_SYSTEM_ERROR, "the caller's transport delivered a note that no rank has sent");
  Known& known = in_touch_[header.sender];
  if (header.length == 0) return send(header.sender, own_statement());
  const Statement statement = unpack_statement(reader.take(header.length));
  known = {statement.status, false, Stopwatch()};
  if (!statement.failure) return;
  all_know_the_failure_ = true;
  failure_.report(*statement.failure);
}

// To every rank directly: one that would have to relay it may be outside any call.
void SuppliedRanks::pass_failure_on() {
  if (!failure_.is_set() || std::exchange(all_know_the_failure_, true)) return;
  const std::string statement = own_statement();
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (roster_.local_rank_of(rank) < 0) send(rank, statement);
  }
}

void SuppliedRanks::attend() noexcept {
  try {
    pass_failure_on();
    inbox_.resize(kLongestSuppliedNote);
    for (;; hear()) {
      if (!arrival_.is_posted())
        arrival_ = SuppliedTransfer::receive(transport_, inbox_, SuppliedTransfer::kAnyPeer, Channel::notes);
      if (!arrival_.test()) break;
    }
    std::erase_if(departures_, [](SuppliedTransfer& note) { return note.test(); });
  } catch (...) {
    failure_.report(current_error());
  }
}

PeerStatus SuppliedRanks::status(int rank, Seconds longest_age) {
  attend();
  Known& known = in_touch_[rank];
  const bool knows_enough = known.since_answer && known.since_answer->elapsed() < longest_age;
  if (!knows_enough && !known.status.is_gone() && !std::exchange(known.is_asked, true)) send(rank, {});
  return known.status;
}

// To those that have been in touch, and those at distances 1, 2, 4... either way, which plans join it with.
void SuppliedRanks::say_goodbye() noexcept {
  try {
    pass_failure_on();
    for (int distance = 1; distance < roster_.size(); distance *= 2) {
      for (const int rank : {roster_.rank + distance, roster_.rank + roster_.size() - distance})
        in_touch_.try_emplace(rank % roster_.size());
    }
    const std::string statement = own_statement();
    for (const auto& [rank, known] : in_touch_) {
      if (roster_.local_rank_of(rank) < 0 && !known.status.is_gone()) send(rank, statement);
    }
    std::erase_if(departures_, [](SuppliedTransfer& note) { return note.test(); });
  } catch (...) {  // NOLINT(bugprone-empty-catch): the goodbye only turns another rank's wait into an error.
  }
}

}  // namespace unisono::impl
