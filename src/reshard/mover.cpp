#include "reshard/mover.h"

#include <climits>

#include "cpu/copies.h"
#include "reshard/changes.h"

namespace unisono::impl {
namespace {

// On one host the slots should stay in the cache. Between hosts they must cover a round trip through full queues.
constexpr size_t kSlotsOnOneHost = 8;
constexpr size_t kSlotsBetweenHosts = 64;

// Pieces overtake each other on the way, so each has a tag of its own, below those of users and of rendezvous.
int tag_of(const Piece& piece) { return INT_MIN + int(piece.number() % (1U << 28)); }

[[noreturn]] void reject_changes(const Piece& piece) {
  fail(UNISONO_SYSTEM_ERROR, "rank {} sent malformed changes", piece.bundle().parent);
}

}  // namespace

bool Mover::is_remembered(const Piece& piece) const { return setting_.history != nullptr && History::covers(piece); }

bool Mover::goes_whole(const Piece& piece) const {
  return setting_.overwritten.empty() || !History::covers(piece) ||
         (setting_.overwritten[piece.number() / 8] >> piece.number() % 8 & 1) != 0;
}

template <class Add>
void Mover::post(Slot& slot, Slot::Stage stage, const Add& add) {
  const auto request = std::make_shared<Request>();
  add(*request, tag_of(*slot.piece));
  request->set_callback([&slot](const std::optional<Error>& error) {
    slot.has_failed = error.has_value();
    slot.is_in_flight.store(false, std::memory_order_release);
  });
  request->count_as_awaited();
  slot.stage = stage;
  slot.is_in_flight = true;
  try {
    request->start();
  } catch (...) {
    slot.is_in_flight = false;
    throw;
  }
}

void Mover::begin(Slot& slot, const Piece& piece) {
  slot.piece = &piece;
  slot.length = uint32_t(piece.bytes());
  if (piece.bundle().stays()) {
    if (std::byte* const target = piece.in_place(Piece::kTarget)) return piece.read(Piece::kSource, target);
    return piece.write(piece.fetch(Piece::kSource, spare_).data());
  }
  if (piece.bundle().is_root()) {
    produce(slot);
    return pass_on(slot);
  }
  if (goes_whole(piece)) return receive(slot);
  post(slot, Slot::Stage::receiving_length, [&](Request& request, int tag) {
    setting_.call.add_receive(request, piece.bundle().parent, tag, std::as_writable_bytes(std::span(&slot.length, 1)));
  });
}

void Mover::produce(Slot& slot) const {
  const Piece& piece = *slot.piece;
  if (!is_remembered(piece)) {
    slot.data = piece.fetch(Piece::kSource, slot.room);
    return;
  }
  slot.data = {setting_.history->last_sent(piece), piece.bytes()};
  if (goes_whole(piece)) return piece.read(Piece::kSource, slot.data.data());
  const std::optional<size_t> length =
      encode_changes(piece.fetch(Piece::kSource, spare_), slot.data.data(), piece.bundle().width(), slot.room);
  if (length) slot.data = {slot.room, *length};
  slot.length = uint32_t(slot.data.size());
}

void Mover::receive(Slot& slot) {
  const Piece& piece = *slot.piece;
  if (slot.length > piece.bytes()) reject_changes(piece);
  std::byte* const target = slot.length == piece.bytes() ? piece.in_place(Piece::kTarget) : nullptr;
  slot.data = {target != nullptr ? target : slot.room, slot.length};
  if (slot.data.empty()) return pass_on(slot);
  post(slot, Slot::Stage::receiving,
       [&](Request& request, int tag) { setting_.call.add_receive(request, piece.bundle().parent, tag, slot.data); });
}

void Mover::pass_on(Slot& slot) {
  const std::vector<int>& children = slot.piece->bundle().children;
  slot.stage = Slot::Stage::free;
  if (children.empty()) return;
  const auto length = std::as_bytes(std::span(&slot.length, goes_whole(*slot.piece) ? 0 : 1));
  post(slot, Slot::Stage::sending, [&](Request& request, int tag) {
    for (const int child : children) {
      if (!length.empty()) setting_.call.add_send(request, child, tag, length);
      if (!slot.data.empty()) setting_.call.add_send(request, child, tag, slot.data);
    }
  });
  sent_ += children.size() * (length.size() + slot.data.size());
}

void Mover::consume(const Slot& slot) const {
  const Piece& piece = *slot.piece;
  std::span<std::byte> whole = slot.data;
  if (whole.size() != piece.bytes()) {
    whole = piece.fetch(Piece::kTarget, spare_);
    if (!apply_changes(slot.data, piece.bundle().width(), whole)) reject_changes(piece);
  }
  piece.write(whole.data());
  if (is_remembered(piece)) setting_.history->note_received(piece, whole);
}

void Mover::resume(Slot& slot) {
  if (slot.has_failed) throw setting_.scheduler->membership().failure.error();
  switch (std::exchange(slot.stage, Slot::Stage::free)) {
    case Slot::Stage::receiving_length: return receive(slot);
    case Slot::Stage::receiving: pass_on(slot); return consume(slot);
    default: return;
  }
}

// It begins one piece at a time, so that those under way are seen to in between.
Progress Mover::advance(std::span<Slot> slots, std::span<const Piece>& waiting) {
  const auto is_free = [](const Slot& slot) { return slot.stage == Slot::Stage::free; };
  bool moved = false;
  for (Slot& slot : slots) {
    if (is_free(slot) || slot.is_in_flight.load(std::memory_order_acquire)) continue;
    resume(slot);
    moved = true;
  }
  if (waiting.empty()) return progress_of(std::ranges::all_of(slots, is_free), moved);
  const auto slot = std::ranges::find_if(slots, is_free);
  if (slot == slots.end()) return progress_of(false, moved);
  begin(*slot, waiting.front());
  waiting = waiting.subspan(1);
  return Progress::moved;
}

uint64_t Mover::move(std::span<const Piece> pieces) {
  if (pieces.empty()) return 0;
  const Membership& membership = setting_.scheduler->membership();
  std::vector<Slot> slots;
  sent_ = 0;
  try {
    slots = std::vector<Slot>(
        std::min(pieces.size(), membership.roster.on_one_host() ? kSlotsOnOneHost : kSlotsBetweenHosts));
    const size_t room = round_up(std::ranges::max(pieces, {}, &Piece::bytes).bytes(), kCacheLine);
    spare_ = aligned_room(setting_.scratch, (slots.size() + 1) * room);
    for (size_t index = 0; index < slots.size(); ++index) slots[index].room = spare_ + (index + 1) * room;
    drive_until_done(setting_.scheduler, [&](auto /*stalled*/) { return advance(slots, pieces); });
  } catch (...) {
    // Its messages must let go of the buffers.
    setting_.call.give_up();
    drive_until_done(setting_.scheduler, [&](auto /*stalled*/) {
      return progress_of(std::ranges::none_of(slots, [](const Slot& slot) { return slot.is_in_flight.load(); }), false);
    });
    throw membership.failure.error();
  }
  return sent_;
}

}  // namespace unisono::impl
