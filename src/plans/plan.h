// A plan is one rank's part of an algorithm. It sees no pointers or sockets, so the engine and the verifier read the
// same.
//
// All ranks' plans share one numbering of rounds. In a round a rank makes all its sends and receives at once, and then
// its local steps, in order. A send meets its receive in the same round, so no plan relies on buffering.
//
// A plan describes one piece of each block. Long blocks repeat it: piece p runs round r at tick p + r.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "plans/team.h"

namespace unisono::impl {

enum class Buffer : uint8_t { none, input, output, scratch };

// What a slice holds. Partial results are wider than the elements of narrow floats.
enum class Form : uint8_t { elements, operand, partial };

struct Slice {
  Buffer buffer = Buffer::none;  // None: a signal, which carries only the call's signature.
  Form form = Form::elements;
  int block = 0;  // Scratch is as long as this block.
  int slot = 0;   // Which part of the scratch, or of a reduction over parts.
};

constexpr Slice input(int block, Form form = Form::elements) { return {Buffer::input, form, block}; }
constexpr Slice operand(int block) { return input(block, Form::operand); }
constexpr Slice output(int block) { return {Buffer::output, Form::elements, block}; }
inline constexpr Slice kSignal{};

struct Transfer {
  int round;
  int peer;
  Slice slice;
  bool on_board = false;  // See Plan::board_rounds.
};

struct LocalStep {
  // A fold reduces `ranks` of this rank's own parts, from its one source on.
  enum class Kind : uint8_t { copy, reduce, scale, fold };

  int round;
  Kind kind;
  std::vector<Slice> sources;  // A reduction takes them in the reduction order.
  Slice target;
  int ranks = 1;  // How many a finished reduction spans; an average divides by it.
};

struct Plan {
  void send(int round, int peer, Slice slice) { sends.push_back({round, peer, slice}); }
  Slice receive(int round, int peer, Slice slice) { return receives.emplace_back(Transfer{round, peer, slice}).slice; }
  void copy(int round, Slice source, Slice target) {
    locals.push_back({round, LocalStep::Kind::copy, {source}, target});
  }
  Slice scratch(int block, Form form) { return {Buffer::scratch, form, block, slots++}; }

  // Reduces into new scratch. One source is its own reduction, and takes no step.
  Slice combine(int round, std::vector<Slice> sources);
  // Completes a reduction over `ranks` ranks.
  void finish(int round, std::vector<Slice> sources, Slice target, int ranks);

  int blocks = 1;  // Into how many a buffer without a block per rank is cut.
  int hops = 0;    // How many hosts pass each piece on, one after the other.
  // Over parts: the round in which the last rank has heard from all. None writes its output before it has.
  int informed = 0;
  int slots = 0;
  // In these rounds, which ascend and are the same on all ranks of a host, data may pass inside a host over the ranks'
  // boards (engine/boards.h). A board has one place for each block, so in all of them a rank may show a block only
  // once.
  std::vector<int> board_rounds;
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  std::vector<LocalStep> locals;
};

inline constexpr size_t kBoardBytes = 2 * kMiB;

// A piece of every block together should stay in a core's cache, unless a long link needs `bytes_per_tick`. Each hop
// delays the message by a piece, and that should stay a small part of its time. All ranks must come to the same length.
// Two boards take turns in that cache, so a plan with boards fills them by half.
constexpr size_t piece_bytes(int blocks, int hops, bool has_boards, size_t block_bytes, size_t bytes_per_tick) {
  constexpr size_t kWorthAMessage = 32 * kKiB;
  size_t share = kBoardBytes / blocks;
  if (has_boards) share = round_down(std::min(share, std::max(share / 2, kWorthAMessage)), kCacheLine);
  const size_t cached = std::max(std::clamp(share, 4 * kKiB, 256 * kKiB), std::min(bytes_per_tick / blocks, 8 * kMiB));
  return hops == 0 ? cached : std::min(cached, std::max(kWorthAMessage, std::bit_floor(block_bytes / 4 / hops)));
}

// Marks the transfers of the plan's board rounds that stay within the host.
void mark_board_transfers(Plan& plan, const Team& team);

// For a scaled sum: every operand is first multiplied into scratch, and travels as a partial result.
void scale_operands(Plan& plan);

// For each slot, how many pieces are in it at once.
std::vector<int> slot_depths(const Plan& plan);

}  // namespace unisono::impl
