#include "plans/tuning.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace unisono::impl {
namespace {

using ::testing::HasSubstr;

std::string_view choice(const Tuning& tuning, Collective collective, size_t bytes, int ranks) {
  const PlannedAlgorithm* algorithm = tuning.find({bytes, 0, collective, UNISONO_UINT8}, ranks);
  return algorithm != nullptr ? algorithm->name : "default";
}

std::string complaint(std::string_view text) {
  try {
    return Tuning(text).describe();
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(Tuning, FirstEntryThatFitsWins) {
  const Tuning tuning(
      "all_reduce:memory=cuda:shared_gpu; all_reduce:bytes=-1K:shared_memory; all_reduce:bytes=0-1M:ranks=4-8:halving;"
      "all_reduce:ranks=8-:direct; all_gather:bytes=800:direct");
  EXPECT_EQ(choice(tuning, Collective::all_reduce, 1024, 8), "default");
  EXPECT_EQ(choice(tuning, Collective::all_reduce, 1025, 8), "halving");
  EXPECT_EQ(choice(tuning, Collective::all_reduce, (1 << 20) + 1, 8), "direct");
  EXPECT_EQ(choice(tuning, Collective::all_reduce, 2000, 3), "default");
  EXPECT_EQ(choice(tuning, Collective::all_gather, 100, 8), "direct");
  EXPECT_EQ(choice(tuning, Collective::broadcast, 2000, 8), "default");
}

TEST(Tuning, CaseSpacesAndUnitsDoNotMatter) {
  for (const char* text : {"all_reduce:bytes=4K-1M:two_level", " AllReduce : Bytes = 4 KiB - 1MB : Two-Level ;\r\n",
                           "ALL_REDUCE:ranks=0-inf:memory=HOST:bytes=4096b-1024k:two level"}) {
    EXPECT_EQ(Tuning(text).describe(), "UNISONO_TUNE=all_reduce:bytes=4096-1048576:two_level;") << text;
  }
}

TEST(Tuning, WrongEntriesAreRefusedWithTheChoices) {
  EXPECT_THAT(
      complaint("all_reduce:ring"),
      HasSubstr("\"ring\" is not one of doubling, direct, halving, two_level, two_level_doubling, shared_memory"));
  EXPECT_THAT(complaint("gossip:tree"), HasSubstr("is not one of all_reduce, reduce_scatter"));
  EXPECT_THAT(complaint("broadcast:size=1:tree"), HasSubstr("is not one of bytes, memory, ranks"));
  EXPECT_THAT(complaint("broadcast:memory=rocm:tree"), HasSubstr("is not one of host, cuda"));
  EXPECT_THAT(complaint("broadcast:bytes=1.5M:tree"), HasSubstr("is not a size"));
  EXPECT_THAT(complaint("broadcast:bytes=99999999999T:tree"), HasSubstr("is not a size"));
  EXPECT_THAT(complaint("broadcast:ranks=8-2:tree"), HasSubstr("ends before it begins"));
  EXPECT_THAT(complaint("broadcast:ranks=2:ranks=3:tree"), HasSubstr("given twice"));
  EXPECT_THAT(complaint("all_to_allv:bytes=8:direct"), HasSubstr("no size that all ranks know"));
  EXPECT_THAT(complaint("chain"), HasSubstr("expected COLLECTIVE"));
}

}  // namespace
}  // namespace unisono::impl
