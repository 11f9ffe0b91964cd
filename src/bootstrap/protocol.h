// What the ranks and the server say to each other. Every rank calls the server and gives its first contribution. In a
// small job it stays there. In a large one the server would run out of descriptors and would send n times n messages,
// so it keeps only a few ranks, and hands each later one to an earlier one. Contributions then go up this tree, and
// rounds come down.
#pragma once

#include "bootstrap/doorway.h"
#include "bootstrap/exchange.h"

namespace unisono::impl {

// Each message begins with one of these.
enum class Upward : uint8_t {
  contribution,  // The rank, and its message.
  failure,       // An error.
  doorway,       // Where the sender awaits its children.
  linked,        // The sender has reached its parent, and hangs up.
};
enum class Downward : uint8_t {
  round,     // As from pack_round or pack_failed_round.
  position,  // A TreePosition.
  bygone,    // A failed round that this rank was part of before it started again.
};

inline constexpr size_t kLongestUpward = Exchange::kLongestMessage + kCacheLine;

struct TreePosition {
  int32_t parent = -1;  // Or else the server.
  int32_t children = 0;
  int32_t is_local = 0;  // Only the server's host takes part.
  Doorway parent_doorway{};
};

}  // namespace unisono::impl
