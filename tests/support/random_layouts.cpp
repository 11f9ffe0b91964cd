#include "support/random_layouts.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>

namespace unisono::testing {
namespace {

using Extents = std::vector<size_t>;

constexpr auto kGap = std::byte{0xa5};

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
    memory.assign(span * unisono_type_size(type), kGap);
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

  void copy(std::byte* to, const std::byte* from) const {
    buffers->copy(to, from, memory.size());
    buffers->synchronize();
  }

  unisono_shard place(Buffers& own) {
    buffers = &own;
    placed = own.allocate(memory.size());
    copy(placed.get(), memory.data());
    return {tensor->name.c_str(),
            placed.get() + origin * unisono_type_size(type),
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
  std::vector<std::byte> memory;  // A copy of what is placed.
  Buffers* buffers = nullptr;
  std::shared_ptr<std::byte> placed;
};

// Every rank draws all ranks' shards, and keeps its own.
class RandomLayout {
 public:
  RandomLayout(const Communicator& world, uint64_t seed, const LayoutBounds& bounds)
      : random_(seed), rank_(world.rank()), ranks_(world.size()) {
    constexpr std::array kTypes{UNISONO_FLOAT32, UNISONO_FLOAT32, UNISONO_BFLOAT16,
                                UNISONO_UINT8,   UNISONO_INT64,   UNISONO_COMPLEX128};
    for (int index = 0; index < bounds.tensors; ++index) {
      Extents shape(below(random_, bounds.most_dimensions + 1));
      const auto longest =
          size_t(std::pow(double(bounds.most_elements), 1.0 / double(std::max<size_t>(1, shape.size()))));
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

std::vector<unisono_shard> place_all(std::vector<Stored>& list, std::span<Buffers* const> memories, Random& random) {
  std::vector<unisono_shard> shards;
  shards.reserve(list.size());
  for (Stored& stored : list) shards.push_back(stored.place(*memories[below(random, memories.size())]));
  return shards;
}

}  // namespace

uint64_t expect_exact_weights(Communicator& world, uint64_t seed, const LayoutBounds& bounds,
                              std::span<Buffers* const> memories) {
  Buffers host;
  Buffers* const only_host = &host;
  if (memories.empty()) memories = {&only_host, 1};
  RandomLayout layout(world, seed, bounds);
  Random random(seed + world.rank());
  const std::vector<unisono_shard> have = place_all(layout.have, memories, random);
  const std::vector<unisono_shard> want = place_all(layout.want, memories, random);
  const unisono_options options = memories.front()->options();
  unisono_reshard* plan = nullptr;
  check(unisono_reshard_create(world.get(), have.data(), have.size(), want.data(), want.size(), &options, &plan));
  uint64_t sent = 0;
  for (int step = 0; step < 5; ++step) {
    for (Stored& stored : layout.have) {
      stored.fill(stored.memory, step);
      stored.copy(stored.placed.get(), stored.memory.data());
    }
    check(unisono_reshard_run(plan, int{uint64_t(step) != seed % 7}, &options));
    if (step == 0) sent = unisono_reshard_sent_bytes(plan);
    for (Stored& stored : layout.want) {
      std::vector expected(stored.memory.size(), kGap);
      stored.fill(expected, step);
      stored.copy(stored.memory.data(), stored.placed.get());
      EXPECT_TRUE(expected.empty() || std::memcmp(stored.memory.data(), expected.data(), expected.size()) == 0)
          << "seed " << seed << ", step " << step << ", " << stored.tensor->name << " on rank " << world.rank();
    }
  }
  check(unisono_reshard_destroy(plan));
  world.barrier();
  return sent;
}

}  // namespace unisono::testing
