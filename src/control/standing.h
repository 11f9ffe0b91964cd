// What one rank can learn about another, through shared memory or in a note over the network.
#pragma once

#include <bitset>
#include <optional>

#include "base/call.h"
#include "base/error.h"

namespace unisono::impl {

inline constexpr int kMostRanksToShrink = 1024;
using RankSet = std::bitset<kMostRanksToShrink>;

// What a rank shows the others while the communicator shrinks.
struct Bulletin {
  enum class Stage : uint64_t { unaware, shrinking, over };

  // A leader's call to meet.
  struct Proposal {
    uint64_t serial = 0;  // Zero: there is none.
    uint64_t finished_by_all = 0;
    uint64_t unaccounted = 0;
    RankSet members;
    unisono_id id{};
  };

  Stage stage = Stage::unaware;
  uint64_t calls_finished = 0;
  RankSet gone_for_good;
  Proposal proposal;
};

// `dead` is certain. A rank that has `left` may live on.
enum class Presence : uint8_t { alive, left, dead, stopped, unreachable };

// How a rank stands with regard to one call.
struct Standing {
  Presence presence = Presence::alive;
  uint64_t calls_begun = 0;
  std::optional<Signature> signature;  // If it has made the call, and lately enough to remember it.
  std::optional<Bulletin> bulletin;

  [[nodiscard]] bool is_gone() const { return presence == Presence::left || presence == Presence::dead; }
};

// What goes over a control link.
struct Note {
  enum class Kind : uint8_t { goodbye, failure, question, answer };

  Kind kind = Kind::goodbye;
  uint64_t call_number = 0;
  Standing standing{};
  std::optional<Error> failure{};
};

std::string pack_note(const Note& note);
Note unpack_note(std::string_view bytes);

}  // namespace unisono::impl
