#include "cpu/copies.h"

#include "reduce/instruction_sets.h"
#include "support/reference.h"

namespace unisono::testing {
namespace {

constexpr size_t kLongestCopy = 5000;
constexpr size_t kOffsets = 130;

Bytes random_room(Random& random) { return random_elements(UNISONO_UINT8, kLongestCopy + kOffsets, random); }

TEST(Dispatch, FindsWhatHighwayFindsAndTakesTheBest) {
  constexpr int64_t kDetected = HWY_AVX2 | HWY_AVX3;
  const int64_t expected = hwy::SupportedTargets() & kDetected;
  EXPECT_EQ(impl::supported_targets() & kDetected, expected);
  std::vector<std::string> tried;
  on_every_instruction_set([&] { tried.emplace_back(impl::instruction_set()); });
  EXPECT_GT(std::ssize(tried), std::popcount(uint64_t(expected)));
  EXPECT_EQ(impl::instruction_set(), tried.front());
  if (expected != 0) {
    EXPECT_EQ(tried.front(), hwy::TargetName(expected & -expected));
  }
}

TEST(Copies, AreExactAtEveryOffset) {
  on_every_instruction_set([] {
    Random random(4);
    const Bytes source = random_room(random);
    for (size_t offset = 0; offset < kOffsets; ++offset) {
      for (const auto copy : {impl::copy_plain, impl::copy_by_lines, impl::copy_ahead, impl::copy_streaming}) {
        const size_t length = random() % (offset % 3 == 0 ? 100 : kLongestCopy);
        Bytes actual(source.size());
        Bytes expected(source.size());
        copy(&actual[offset], &source[3], length);
        std::copy_n(&source[3], length, &expected[offset]);
        EXPECT_EQ(actual, expected);
      }
    }
  });
}

TEST(Copies, SlotIsEmptiedBeforeItIsRefilledWhicheverIsLonger) {
  on_every_instruction_set([] {
    Random random(5);
    const Bytes in = random_room(random);
    for (size_t offset = 0; offset < kOffsets; ++offset) {
      const size_t out_bytes = offset % 7 == 0 ? 0 : random() % kLongestCopy;
      const size_t in_bytes = offset % 5 == 0 ? 0 : random() % kLongestCopy;
      Bytes slot = random_room(random);
      Bytes out(in.size());
      Bytes expected_slot = slot;
      Bytes expected_out = out;
      std::copy_n(slot.begin(), out_bytes, &expected_out[offset]);
      std::copy_n(&in[3], in_bytes, expected_slot.begin());
      impl::turn_over({slot.data(), &out[offset], out_bytes, &in[3], in_bytes, random() % 2 == 0});
      EXPECT_EQ(out, expected_out);
      EXPECT_EQ(slot, expected_slot);
    }
  });
}

}  // namespace
}  // namespace unisono::testing
