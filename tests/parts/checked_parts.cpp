#include "parts/checked_parts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

namespace unisono::testing {
namespace {

constexpr std::array kShortFloats{UNISONO_FLOAT32, UNISONO_BFLOAT16, UNISONO_FLOAT16, UNISONO_FLOAT8_E4M3,
                                  UNISONO_FLOAT8_E5M2};

// A float's magnitudes ascend with their codes. `beyond` is the first code that is not finite.
struct FloatFormat {
  explicit FloatFormat(unisono_type type)
      : bytes(unisono_type_size(type)),
        mantissa(std::array{23, 7, 10, 3, 2}.at(std::ranges::find(kShortFloats, type) - kShortFloats.begin())),
        sign(uint32_t{1} << (8 * bytes - 1)),
        beyond(type == UNISONO_FLOAT8_E4M3 ? sign - 1 : (sign - 1) >> mantissa << mantissa) {}

  // As if the exponents went on.
  [[nodiscard]] double magnitude(uint32_t code) const {
    const int bias = int(sign >> (mantissa + 1)) - 1;
    const int exponent = int(code >> mantissa);
    const uint32_t digits = code % (1U << mantissa) + (exponent != 0 ? 1U << mantissa : 0);
    return std::ldexp(digits, std::max(exponent, 1) - bias - mantissa);
  }

  [[nodiscard]] double decode(const std::byte* element) const {
    uint32_t bits = 0;
    std::memcpy(&bits, element, bytes);
    const uint32_t code = bits % sign;
    double value = magnitude(code);
    if (code >= beyond) value = code == beyond && beyond != sign - 1 ? INFINITY : NAN;
    return bits >= sign ? -value : value;
  }

  size_t bytes;
  int mantissa;
  uint32_t sign;
  uint32_t beyond;
};

Bytes convert_elements(const Bytes& elements, unisono_type from, unisono_type to) {
  Bytes result;
  for (size_t offset = 0; offset < elements.size(); offset += unisono_type_size(from)) {
    double value = 0;
    if (from == UNISONO_FLOAT64) {
      std::memcpy(&value, &elements[offset], sizeof value);
    } else {
      value = FloatFormat(from).decode(&elements[offset]);
    }
    std::ranges::copy(round_to(to, value), std::back_inserter(result));
  }
  return result;
}

Bytes reduce_parts_by_reference(const PartsScenario& scenario, std::vector<Bytes> parts) {
  if (scenario.out_type == scenario.type) return reference_reduce(scenario.type, scenario.op, parts);
  const unisono_type wide = scenario.type == UNISONO_FLOAT64 ? UNISONO_FLOAT64 : UNISONO_FLOAT32;
  for (Bytes& part : parts) part = wide == scenario.type ? part : convert_elements(part, scenario.type, wide);
  return convert_elements(reference_reduce(wide, scenario.op, parts), wide, scenario.out_type);
}

// Long blocks repeat a pattern, so that the reference stays quick. Its length is prime, so no piece can pose as
// another.
constexpr size_t kPattern = 61;

Bytes pattern_of(const PartsScenario& scenario, size_t part, int block) {
  Random random(scenario.seed + 1000 * part + block);
  return random_elements(scenario.type, std::min(scenario.count, kPattern), random);
}

void append_repeated(Bytes& to, const Bytes& pattern, size_t bytes) {
  for (size_t done = 0; done < bytes; done += pattern.size())
    to.insert(to.end(), pattern.begin(), pattern.begin() + ptrdiff_t(std::min(pattern.size(), bytes - done)));
}

Bytes expected_output(const PartsScenario& scenario, int rank) {
  std::vector<Bytes> parts(scenario.cuts.back());
  for (size_t part = 0; part < parts.size(); ++part)
    parts[part] = pattern_of(scenario, part, scenario.scatters ? rank : 0);
  Bytes output;
  append_repeated(output, reduce_parts_by_reference(scenario, parts),
                  scenario.count * unisono_type_size(scenario.out_type));
  return output;
}

}  // namespace

Bytes round_to(unisono_type type, double value) {
  const FloatFormat format(type);
  const double size = std::abs(value);
  uint32_t code = 0;
  for (uint32_t bit = format.sign / 2; bit != 0; bit /= 2) {
    if (code + bit <= format.beyond && format.magnitude(code + bit) <= size) code += bit;
  }
  const double middle = (format.magnitude(code) + format.magnitude(code + 1)) / 2;
  if (code < format.beyond && (size > middle || (size == middle && code % 2 == 1))) ++code;
  if (std::isnan(value)) code = format.sign - 1;
  if (std::signbit(value)) code += format.sign;
  Bytes element(format.bytes);
  std::memcpy(element.data(), &code, format.bytes);
  return element;
}

std::vector<size_t> random_cuts(int ranks, size_t parts, Random& random) {
  std::vector<size_t> cuts{0, parts};
  const bool is_even = random() % 4 == 0;
  for (int rank = 1; rank < ranks; ++rank) cuts.push_back(is_even ? parts * rank / ranks : random() % (parts + 1));
  std::ranges::sort(cuts);
  return cuts;
}

PartsScenario draw_parts_scenario(std::vector<size_t> cuts, size_t most_count, Random& random) {
  PartsScenario scenario{.cuts = std::move(cuts), .scatters = random() % 2 == 0, .seed = random()};
  const size_t most = scenario.scatters ? most_count / (scenario.cuts.size() - 1) : most_count;
  scenario.count = random() % (1 + (most >> random() % std::bit_width(most | 1)));
  scenario.type = scenario.out_type = random() % 2 == 0 ? pick(all_types(), random) : pick(kShortFloats, random);
  const bool is_float = scenario.type == UNISONO_FLOAT64 || std::ranges::count(kShortFloats, scenario.type) != 0;
  if (is_float && random() % 2 == 0) scenario.out_type = pick(kShortFloats, random);
  scenario.op = is_float && random() % 2 == 0 ? UNISONO_SUM : pick(ops_of(scenario.type), random);
  return scenario;
}

void expect_parts_conform(Communicator& world, const PartsScenario& scenario, Buffers& buffers) {
  constexpr size_t kGuard = 16;
  const auto& [cuts, scatters, count, type, out_type, op, states_total, seed] = scenario;
  const int rank = world.rank();
  Random random(seed + rank);
  const int way = int(random() % (buffers.is_host_memory() ? 3 : 2));  // An accumulator is in host memory.
  SCOPED_TRACE(fmt::format("rank {}, cuts {}, scatters {}, {} x {} to {}, {}, way {}", rank, cuts, scatters, count,
                           unisono_type_name(type), unisono_type_name(out_type), unisono_op_name(op), way));
  const int blocks = scatters ? world.size() : 1;
  const size_t block_bytes = count * unisono_type_size(type);
  const size_t held = cuts[rank + 1] - cuts[rank];
  const Bytes expected = expected_output(scenario, rank);

  // The parts, a guard, the output and another guard.
  Bytes before;
  for (size_t part = cuts[rank]; part < cuts[rank + 1]; ++part) {
    for (int block = 0; block < blocks; ++block)
      append_repeated(before, pattern_of(scenario, part, block), block_bytes);
  }
  size_t out_offset = before.size() / kGuard * kGuard + 2 * kGuard;
  before.resize(out_offset + expected.size() + kGuard, std::byte{0x5a});
  if (held != 0 && out_type == type && random() % 3 == 0)
    out_offset = (random() % held * blocks + (scatters ? rank : 0)) * block_bytes;
  const std::shared_ptr<std::byte> memory = buffers.allocate(before.size());
  buffers.copy(memory.get(), before.data(), before.size());

  unisono_parts parts{.size = sizeof parts, .type = type, .held = held, .total = states_total ? cuts.back() : 0};
  std::vector<const void*> pointers;
  unisono_accumulator* accumulator = nullptr;
  if (way == 2) unisono::check(unisono_accumulator_create(count * blocks, type, op, cuts[rank], &accumulator));
  for (size_t index = 0; index < held; ++index) {
    pointers.push_back(memory.get() + index * blocks * block_bytes);
    if (way == 2) unisono::check(unisono_accumulator_add(accumulator, &before[index * blocks * block_bytes]));
  }
  if (way == 0) parts.data = memory.get();
  if (way == 1) parts.pointers = pointers.data();
  parts.accumulator = accumulator;

  unisono_options options = buffers.options();
  unisono_request* request = nullptr;
  if (buffers.takes_requests() && random() % 4 == 0) options.request = &request;
  unisono::check((scatters ? unisono_reduce_scatter_parts : unisono_all_reduce_parts)(
      world.get(), &parts, memory.get() + out_offset, count, out_type, op, &options));
  if (request != nullptr) unisono::check(unisono_request_wait(request));
  unisono_request_destroy(request);
  unisono_accumulator_destroy(accumulator);

  Bytes after(before.size());
  buffers.copy(after.data(), memory.get(), after.size());
  buffers.synchronize();
  const std::span output = std::span(after).subspan(out_offset, expected.size());
  EXPECT_EQ(first_difference(out_type, output, expected), count);
  std::ranges::copy(output, before.begin() + ptrdiff_t(out_offset));
  EXPECT_TRUE(after == before) << "something beside the output was written";
}

void expect_parts_conform(Communicator& world, const PartsScenario& scenario) {
  Buffers buffers;
  expect_parts_conform(world, scenario, buffers);
}

void expect_random_parts_conform(Communicator& world, int divisions, size_t most_count, Buffers& buffers) {
  Random random(world.size());
  for (int division = 0; division < divisions; ++division) {
    const size_t parts = 1 + (division * 37 + world.size()) % 64;  // 64 divisions have every number.
    const std::vector<size_t> cuts = random_cuts(world.size(), parts, random);
    const bool states_total = random() % 4 == 0;
    for (int call = 0; call < 2; ++call) {
      PartsScenario scenario = draw_parts_scenario(cuts, most_count, random);
      scenario.states_total = states_total;
      expect_parts_conform(world, scenario, buffers);
    }
  }
}

}  // namespace unisono::testing
