#include "reshard/history.h"

#include <utility>

#include "reshard/changes.h"

namespace unisono::impl {

History::History(const ReshardPlan& plan) : plan_(plan), words_(plan.pieces.size()) {
  size_t bytes = 0;
  for (const Piece& piece : plan.pieces) {
    if (covers(piece) && piece.bundle().is_root())
      words_[index_of(piece)] = std::exchange(bytes, bytes + round_up(piece.bytes(), kCacheLine));
  }
  copies_.reset(new std::byte[bytes]);
}

void History::note_received(const Piece& piece, std::span<const std::byte> data) {
  words_[index_of(piece)] = fingerprint(data);
}

std::vector<uint8_t> History::find_overwritten() const {
  std::vector<uint8_t> bits(divide_up(plan_.pieces_of_all_ranks, 8));
  std::vector<std::byte> room(Bundle::kPieceBytes);
  for (const Piece& piece : plan_.pieces) {
    if (!covers(piece) || piece.bundle().is_root()) continue;
    if (fingerprint(piece.fetch(Piece::kTarget, room.data())) != words_[index_of(piece)])
      bits[piece.number() / 8] |= 1U << piece.number() % 8;
  }
  return bits;
}

}  // namespace unisono::impl
