#include "base/text.h"

#include <gtest/gtest.h>

namespace unisono::impl {
namespace {

TEST(Text, RunsOfRanksAreShortened) {
  EXPECT_EQ(name_ranks(std::vector{3}), "rank 3");
  EXPECT_EQ(name_ranks(std::vector{0, 1, 2, 5, 7, 8}), "ranks 0-2, 5, 7-8");
}

TEST(Text, RanksWithEqualTextShareARow) {
  EXPECT_EQ(tabulate_by_rank(std::vector<std::string>{"b", "b", "", "a"}), "\n  ranks 0-1: b\n  rank 3:    a");
}

TEST(Text, QuotedTextCannotStartALineOrEndTheQuote) { EXPECT_EQ(quote("a\n\"\x1b"), R"("a\x0a\"\x1b")"); }

}  // namespace
}  // namespace unisono::impl
