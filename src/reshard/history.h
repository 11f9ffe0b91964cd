#pragma once

#include "reshard/planner.h"

namespace unisono::impl {

// What a rank remembers of the last run, so that the next can send only changes: a copy of each piece that starts here,
// and a fingerprint of each that ends here.
class History {
 public:
  explicit History(const ReshardPlan& plan);

  // A shorter piece always goes whole, since its length would add too much to it.
  static bool covers(const Piece& piece) { return !piece.bundle().stays() && piece.bytes() >= kKiB; }

  // Both are for a piece of the plan's `pieces` that it covers.
  [[nodiscard]] std::byte* last_sent(const Piece& piece) const { return copies_.get() + words_[index_of(piece)]; }
  void note_received(const Piece& piece, std::span<const std::byte> data);

  // A bit for each piece of all ranks: whether it ends here, and something has written over it since. Changes alone
  // would not restore such a one.
  [[nodiscard]] std::vector<uint8_t> find_overwritten() const;

 private:
  [[nodiscard]] size_t index_of(const Piece& piece) const { return &piece - plan_.pieces.data(); }

  const ReshardPlan& plan_;
  std::vector<uint64_t> words_;          // For each piece, its copy's offset or its fingerprint.
  std::unique_ptr<std::byte[]> copies_;  // NOLINT(modernize-avoid-c-arrays): a vector would be zeroed first.
};

}  // namespace unisono::impl
