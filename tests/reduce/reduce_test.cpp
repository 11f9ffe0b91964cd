#include "reduce/reduce.h"

#include <gtest/gtest.h>

#include <numeric>

#include "reduce/instruction_sets.h"
#include "support/reference.h"

namespace unisono::testing {
namespace {

Bytes reduce(unisono_type type, unisono_op op, std::span<const Bytes> inputs, int divisor,
             impl::Partials partials = {}) {
  std::vector<const std::byte*> sources;
  for (const Bytes& input : inputs) sources.push_back(input.data());
  const size_t count = inputs[0].size() / (partials.sources ? impl::partial_size(type) : unisono_type_size(type));
  Bytes result(count * (partials.targets ? impl::partial_size(type) : unisono_type_size(type)));
  std::byte* const target = result.data();
  impl::reduce({type, op, sources, {&target, 1}, count, divisor, partials});
  return result;
}

void expect_reference(unisono_type type, unisono_op op, std::span<const Bytes> inputs, const Bytes& actual) {
  EXPECT_EQ(first_difference(type, actual, reference_reduce(type, op, inputs)), actual.size() / unisono_type_size(type))
      << unisono_type_name(type) << ' ' << unisono_op_name(op) << " of " << inputs.size();
}

std::vector<Bytes> draw(unisono_type type, int ranks, size_t count, Random& random) {
  std::vector<Bytes> inputs(ranks);
  for (Bytes& input : inputs) input = random_elements(type, count, random);
  return inputs;
}

TEST(Reduce, EveryTypeAndOperatorGivesTheReferenceBitsOnEveryInstructionSet) {
  on_every_instruction_set([] {
    Random random(1);
    for (const unisono_type type : all_types()) {
      for (const int ranks : {2, 3, 6, 8, 9, 16, 23, 64, 70, 131}) {
        const std::vector<Bytes> inputs = draw(type, ranks, 1 + random() % (ranks < 10 ? 3000 : 600), random);
        for (const unisono_op op : ops_of(type)) expect_reference(type, op, inputs, reduce(type, op, inputs, ranks));
      }
    }
  });
}

TEST(Reduce, PartialResultsLoseNothing) {
  Random random(2);
  for (const unisono_type type : all_types()) {
    const std::vector<Bytes> inputs = draw(type, 7, 333, random);
    for (const unisono_op op : ops_of(type)) {
      const std::array halves{reduce(type, op, std::span(inputs).first(4), 1, {false, true}),
                              reduce(type, op, std::span(inputs).last(3), 1, {false, true})};
      expect_reference(type, op, inputs, reduce(type, op, halves, 7, {true, false}));
    }
  }
}

TEST(Reduce, EveryNarrowFloatRoundsLikeTheReference) {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  const std::span all = std::as_bytes(std::span(patterns));
  on_every_instruction_set([&] {
    Random random(3);
    for (const unisono_type type : {UNISONO_FLOAT16, UNISONO_BFLOAT16, UNISONO_FLOAT8_E4M3, UNISONO_FLOAT8_E5M2}) {
      const std::array inputs{Bytes(all.begin(), all.end()),
                              random_elements(type, all.size() / unisono_type_size(type), random)};
      for (const unisono_op op : ops_of(type)) expect_reference(type, op, inputs, reduce(type, op, inputs, 2));
    }
  });
}

TEST(Reduce, SixRanksPairUpFromTheLeft) {
  // 2^24 + 1 is 2^24 in float32, so the ones survive only if they are added to each other first.
  std::vector<Bytes> inputs;
  for (const float value : {0x1p24F, 0.0F, 1.0F, 1.0F, 1.0F, 1.0F}) {
    const auto bytes = std::bit_cast<std::array<std::byte, 4>>(value);
    inputs.emplace_back(bytes.begin(), bytes.end());
  }
  const auto expected = std::bit_cast<std::array<std::byte, 4>>(0x1p24F + 4);
  EXPECT_EQ(reduce(UNISONO_FLOAT32, UNISONO_SUM, inputs, 6), Bytes(expected.begin(), expected.end()));
}

}  // namespace
}  // namespace unisono::testing
