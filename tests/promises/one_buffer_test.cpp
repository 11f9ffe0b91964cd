// Blocks that lie apart are not in place, even if input and output have the same base pointer.

#include <numeric>

#include "promises/common.h"

namespace unisono::testing {
namespace {

using Lengths = std::function<size_t(int from, int to)>;

int element_between(int from, int to, size_t index) { return int(1000003 * from + 10007 * to + index); }

// Incoming and outgoing blocks alternate in one vector. With `own_stays`, the rank's block for itself does not move.
template <class Vector>
void expect_exchange_in_one_buffer(Communicator& world, const Lengths& length, bool own_stays) {
  const int rank = world.rank();
  std::vector<size_t> in_counts;
  std::vector<size_t> in_offsets;
  std::vector<size_t> out_counts;
  std::vector<size_t> out_offsets;
  Vector data;
  Vector expected;
  for (int peer = 0; peer < world.size(); ++peer) {
    in_counts.push_back(length(rank, peer));
    in_offsets.push_back(data.size());
    for (size_t i = 0; i < in_counts.back(); ++i) data.push_back(element_between(rank, peer, i));
    expected.insert(expected.end(), data.begin() + in_offsets.back(), data.end());
    const bool stays = own_stays && peer == rank;
    out_counts.push_back(length(peer, rank));
    out_offsets.push_back(stays ? in_offsets.back() : data.size());
    for (size_t i = 0; i < out_counts.back() && !stays; ++i) expected.push_back(element_between(peer, rank, i));
    data.resize(expected.size(), -1);
  }
  world.all_to_allv(data, {in_counts, in_offsets}, data, {out_counts, out_offsets});
  EXPECT_TRUE(data == expected) << data.size() << " elements, own block stays: " << own_stays;
}

template <class Vector>
void expect_exchanges_in_one_buffer(Communicator& world) {
  for (const size_t unit : {1, 300, 7000}) {
    for (const bool own_stays : {false, true}) {
      expect_exchange_in_one_buffer<Vector>(
          world, [&](int from, int to) { return unit * (1 + from + 2 * to); }, own_stays);
      expect_exchange_in_one_buffer<Vector>(world, [&](int from, int to) { return from < to ? unit : 0; }, own_stays);
      expect_exchange_in_one_buffer<Vector>(world, [&](int /*from*/, int /*to*/) { return unit; }, own_stays);
    }
  }
}

UNISONO_ON_EVERY_TRANSPORT(OneBuffer);

TEST_P(OneBuffer, AllToAllvMovesDisjointBlocksOfAnyLengths) {
  run(4, expect_exchanges_in_one_buffer<std::vector<int>>);
}

TEST(OneSharedBuffer, AllToAllvMovesDisjointBlocksOfAnyLengths) {
  run_processes(3, expect_exchanges_in_one_buffer<std::vector<int, Allocator<int>>>);
}

TEST(ThreadOneBuffer, AllToAllvMovesDisjointBlocksOfAnyLengths) {
  for (const int ranks : {1, 2, 5}) run_threads(ranks, expect_exchanges_in_one_buffer<std::vector<int>>);
}

// The single block is at the base pointer, and the blocks of all ranks lie behind it.
TEST_P(OneBuffer, OtherVariedCallsMoveDisjointBlocks) {
  run(3, [](Communicator& world) {
    for (const size_t unit : {1, 30000}) {
      const std::vector counts{unit, 3 * unit, 2 * unit};
      const std::vector offsets{3 * unit, 4 * unit, 7 * unit};
      const Blocks blocks{counts, offsets};
      std::vector<int> whole(6 * unit);
      std::iota(whole.begin(), whole.end(), 1);
      const std::span own = std::span(whole).subspan(offsets[world.rank()] - 3 * unit, counts[world.rank()]);
      std::vector<int> data(9 * unit);
      const std::span single = std::span(data).first(own.size());
      const std::span all = std::span(data).last(whole.size());

      std::ranges::copy(own, single.begin());
      world.gatherv(single, data, blocks, 1);
      EXPECT_EQ(std::ranges::equal(all, whole), world.rank() == 1);
      std::ranges::fill(single, 0);
      world.scatterv(data, blocks, single, 1);
      EXPECT_TRUE(std::ranges::equal(single, own));
      std::ranges::fill(all, 0);
      world.all_gatherv(single, data, blocks);
      EXPECT_TRUE(std::ranges::equal(all, whole));
      world.reduce_scatterv(data, blocks, single, Op::sum);
      EXPECT_TRUE(std::ranges::equal(single, own, [](int sum, int part) { return sum == 3 * part; }));
      EXPECT_TRUE(std::ranges::equal(all, whole));
    }
  });
}

}  // namespace
}  // namespace unisono::testing
