// Seeded random layouts. The reference is a function from a tensor's index to its value, and moves no data.

#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>

#include "support/networks.h"

namespace unisono::testing {
namespace {

using Extents = std::vector<size_t>;
using Random = std::mt19937_64;

constexpr auto kUntouched = std::byte{0xa5};

size_t below(Random& random, size_t limit) { return random() % limit; }
size_t product(const Extents& extents) {
  return std::accumulate(extents.begin(), extents.end(), size_t{1}, std::multiplies());
}

uint64_t mix(uint64_t word) {
  word = (word + 1) * 0xff51afd7ed558ccd;
  return (word ^ word >> 31) * 0xc4ceb9fe1a85ec53 >> 7;
}

struct Truth {
  std::string name;
  Extents shape;
  unisono_type type;
  uint64_t seed;
};

// Step 0 makes all values, and each later one changes a share of them.
void write_value(const Truth& tensor, size_t index, int step, unisono_type as, std::byte* to) {
  constexpr std::array<uint64_t, 5> kPercent{100, 2, 0, 30, 95};
  while (mix(tensor.seed + index * 8 + step) % 100 >= kPercent.at(step)) --step;
  const std::array<uint64_t, 2> words{mix(~tensor.seed + index * 8 + step), mix(index + step)};
  if (tensor.type != UNISONO_FLOAT32) {
    std::memcpy(to, words.data(), unisono_type_size(as));
    return;
  }
  const float value = (float(words[0] % 2000001) - 1e6F) / 1024;
  int exponent = 0;
  const double rounded = std::nearbyint(std::ldexp(std::frexp(double{value}, &exponent), 8));
  const auto upper = uint16_t(std::bit_cast<uint32_t>(float(std::ldexp(rounded, exponent - 8))) >> 16);
  as == UNISONO_BFLOAT16 ? std::memcpy(to, &upper, sizeof upper) : std::memcpy(to, &value, sizeof value);
}

// A box, in a buffer with its axes in any order and direction, and with gaps.
struct Stored {
  Stored(const Truth& truth, unisono_type as, Extents start, Extents lengths, Random random)
      : tensor(&truth), type(as), corner(std::move(start)), shape(std::move(lengths)), strides(shape.size()) {
    Extents order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    const bool is_plain = below(random, 2) == 0;
    if (!is_plain && below(random, 2) == 0) std::shuffle(order.begin(), order.end(), random);
    size_t span = is_plain || below(random, 4) != 0 ? 1 : 2;
    for (const size_t axis : order) {
      const bool is_reversed = !is_plain && shape[axis] != 0 && below(random, 6) == 0;
      strides[axis] = is_reversed ? -ptrdiff_t(span) : ptrdiff_t(span);
      if (is_reversed) origin += (shape[axis] - 1) * span;
      span *= std::max<size_t>(1, shape[axis] + (is_plain ? 0 : below(random, 3)));
    }
    memory.assign(span * unisono_type_size(type), kUntouched);
  }

  void fill(std::vector<std::byte>& buffer, int step) const {
    const size_t width = unisono_type_size(type);
    for (size_t element = 0, count = product(shape); element < count; ++element) {
      auto place = ptrdiff_t(origin);
      size_t index = 0;
      for (size_t axis = 0, rest = element, weight = 1; axis < shape.size(); weight *= tensor->shape[axis++]) {
        place += ptrdiff_t(rest % shape[axis]) * strides[axis];
        index += (corner[axis] + rest % shape[axis]) * weight;
        rest /= shape[axis];
      }
      write_value(*tensor, index, step, type, &buffer[place * width]);
    }
  }

  unisono_shard describe() {
    return {tensor->name.c_str(),
            memory.data() + origin * unisono_type_size(type),
            type,
            int(shape.size()),
            shape.data(),
            tensor->shape.data(),
            corner.data(),
            strides.data()};
  }

  const Truth* tensor;
  unisono_type type;
  Extents corner;
  Extents shape;
  std::vector<ptrdiff_t> strides;
  size_t origin = 0;
  std::vector<std::byte> memory;
};

// Every rank draws all ranks' shards, and keeps its own.
class RandomLayout {
 public:
  RandomLayout(const Communicator& world, uint64_t seed, int tensors, size_t most_elements)
      : random_(seed), rank_(world.rank()), ranks_(world.size()) {
    constexpr std::array kTypes{UNISONO_FLOAT32, UNISONO_FLOAT32, UNISONO_BFLOAT16,
                                UNISONO_UINT8,   UNISONO_INT64,   UNISONO_COMPLEX128};
    for (int index = 0; index < tensors; ++index) {
      Extents shape(below(random_, 5));
      const auto longest = size_t(std::pow(double(most_elements), 1.0 / double(std::max<size_t>(1, shape.size()))));
      for (size_t& length : shape) length = longest / 2 + below(random_, longest / 2 + 1);
      const Truth& tensor = truths_.emplace_back(
          Truth{"layer." + std::to_string(index), shape, kTypes.at(below(random_, kTypes.size())), random_()});
      deal(tensor, Extents(shape.size()), shape, int(below(random_, 4)));
      for (size_t extra = below(random_, 2); extra-- > 0;) place_anywhere(have, tensor, tensor.type);
      for (size_t box = below(random_, 4); box-- > 0;) {
        const bool casts = tensor.type == UNISONO_FLOAT32 && below(random_, 2) == 0;
        place_anywhere(want, tensor, casts ? UNISONO_BFLOAT16 : tensor.type);
      }
    }
  }

  std::vector<Stored> have;
  std::vector<Stored> want;

 private:
  void place(std::vector<Stored>& list, const Truth& tensor, unisono_type type, const Extents& corner,
             const Extents& shape, size_t most_replicas) {
    for (size_t replicas = 1 + below(random_, most_replicas); replicas-- > 0;) {
      const uint64_t seed = random_();
      if (int(below(random_, ranks_)) == rank_) list.emplace_back(tensor, type, corner, shape, Random(seed));
    }
  }

  void place_anywhere(std::vector<Stored>& list, const Truth& tensor, unisono_type type) {
    Extents corner(tensor.shape.size());
    Extents shape = tensor.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (below(random_, 2) == 0) continue;
      corner[axis] = below(random_, shape[axis] + 1);
      shape[axis] = below(random_, shape[axis] - corner[axis] + 1);
    }
    place(list, tensor, type, corner, shape, ranks_);
  }

  void deal(const Truth& tensor, Extents corner, Extents shape, int cuts) {
    if (cuts == 0 || shape.empty()) return place(have, tensor, tensor.type, corner, shape, 2);
    const size_t axis = below(random_, shape.size());
    const size_t length = shape[axis];
    shape[axis] = below(random_, length + 1);
    deal(tensor, corner, shape, cuts - 1);
    corner[axis] += shape[axis];
    shape[axis] = length - shape[axis];
    deal(tensor, corner, shape, cuts - 1);
  }

  Random random_;
  int rank_;
  int ranks_;
  std::deque<Truth> truths_;
};

void expect_exact_weights(Communicator& world, uint64_t seed, int tensors, size_t most_elements) {
  RandomLayout layout(world, seed, tensors, most_elements);
  std::vector<unisono_shard> have(layout.have.size());
  std::vector<unisono_shard> want(layout.want.size());
  std::ranges::transform(layout.have, have.begin(), &Stored::describe);
  std::ranges::transform(layout.want, want.begin(), &Stored::describe);
  unisono_reshard* plan = nullptr;
  check(unisono_reshard_create(world.get(), have.data(), have.size(), want.data(), want.size(), nullptr, &plan));
  for (int step = 0; step < 5; ++step) {
    for (Stored& stored : layout.have) stored.fill(stored.memory, step);
    check(unisono_reshard_run(plan, int{uint64_t(step) != seed % 7}, nullptr));
    for (const Stored& stored : layout.want) {
      std::vector expected(stored.memory.size(), kUntouched);
      stored.fill(expected, step);
      EXPECT_TRUE(expected.empty() || std::memcmp(stored.memory.data(), expected.data(), expected.size()) == 0)
          << "seed " << seed << ", step " << step << ", " << stored.tensor->name << " on rank " << world.rank();
    }
  }
  check(unisono_reshard_destroy(plan));
}

TEST(ThreadReshard, RandomLayoutsGiveExactWeights) {
  const char* const asked = std::getenv("RESHARD_ROUNDS");  // NOLINT(concurrency-mt-unsafe): no thread runs yet.
  const uint64_t rounds = asked != nullptr ? std::stoul(asked) : 12;
  for (const int ranks : {1, 2, 5}) {
    run_threads(ranks, [&](Communicator& world) {
      for (uint64_t seed = 0; seed < rounds; ++seed) expect_exact_weights(world, seed * 10 + ranks, 8, 2000);
    });
  }
}

TEST(ThreadReshard, ThousandsOfSmallTensorsGiveExactWeights) {
  run_threads(3, [](Communicator& world) { expect_exact_weights(world, 5, 2000, 16); });
}

UNISONO_ON_EVERY_TRANSPORT(ReshardLayouts);

TEST_P(ReshardLayouts, LongAndShortTensorsGiveExactWeights) {
  run(5, [](Communicator& world) {
    expect_exact_weights(world, 1, 20, 1000);
    expect_exact_weights(world, 13, 5, 150000);
  });
}

TEST(ThreadReshard, CastsRoundToNearestEven) {
  run_threads(2, [](Communicator& world) {
    const std::vector<float> values{-0.0F, 1.00390625F, 1.01171875F, 65520.0F, -INFINITY, 0x1p-24F, 0x1.8p-133F, NAN};
    std::vector<BFloat16> brain(values.size());
    std::vector<Float16> half(values.size());
    const ShardLayout layout{{values.size()}};
    std::vector<Shard> have;
    if (world.rank() == 0) have.emplace_back("w", values, layout);
    world.reshard(have, {{"w", brain, layout}, {"w", half, layout}}).run();
    const std::array<uint16_t, 7> as_brain{0x8000, 0x3f80, 0x3f82, 0x4780, 0xff80, 0x3380, 0x0002};
    const std::array<uint16_t, 7> as_half{0x8000, 0x3c04, 0x3c0c, 0x7c00, 0xfc00, 0x0001, 0x0000};
    for (size_t index = 0; index < as_brain.size(); ++index) {
      EXPECT_EQ(brain[index].bits, as_brain.at(index)) << index;
      EXPECT_EQ(half[index].bits, as_half.at(index)) << index;
    }
    EXPECT_GT(brain.back().bits & 0x7fff, 0x7f80);
    EXPECT_GT(half.back().bits & 0x7fff, 0x7c00);
  });
}

TEST(ThreadReshard, ThreeTensorsFillTheColumnsOfOneFusedBuffer) {
  run_threads(2, [](Communicator& world) {
    const std::vector<int> query{1, 2, 3, 4};
    const std::vector<int> key{5, 6, 7, 8};
    const std::vector<int> value{9, 10, 11, 12};
    std::vector<int> fused(6);
    std::vector<Shard> have;
    if (world.rank() == 0) have = {{"q", query, {{2, 2}}}, {"k", key, {{2, 2}}}, {"v", value, {{2, 2}}}};
    const ShardLayout column{{2, 1}, {2, 2}, {0, size_t(world.rank())}, {3, 1}};
    const std::span all(fused);
    world.reshard(have, {{"q", all, column}, {"k", all.subspan(1), column}, {"v", all.subspan(2), column}}).run();
    const int more = world.rank();
    EXPECT_THAT(fused, ::testing::ElementsAre(1 + more, 5 + more, 9 + more, 3 + more, 7 + more, 11 + more));
  });
}

}  // namespace
}  // namespace unisono::testing
