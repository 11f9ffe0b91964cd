// Lengths that only sender and receiver know. All ranks learn in a call's first step whether any pair disagrees, for
// the price of one number from each: every length goes into a sum twice, with opposite signs.
#pragma once

#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// Odd, so that one wrong length never cancels out.
inline uint64_t weight_of(int sender, int receiver) {
  return scramble(uint64_t(sender) << 32 | uint64_t(receiver)) | 1;
}

// Both before the first post. The table is for the ranks that work in this one's buffers, and for naming a mismatch.
void post_lengths(const LocalCall& local);
void post_block_table(const LocalCall& local);

// After all have posted: the longest block of any rank, if all pairs agree. Otherwise a rank that is sent a wrong
// length throws, and the others get nothing until they hear of that. If the call accepts shorter blocks, the
// output's are cut to what is sent, and only a longer one is wrong.
std::optional<size_t> compare_lengths(LocalCall& local);

}  // namespace unisono::impl
