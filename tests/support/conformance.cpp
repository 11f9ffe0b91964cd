#include "support/conformance.h"

#include <fmt/core.h>

#include <bit>
#include <cstring>

namespace unisono::testing {
namespace {

// Inputs repeat after a prime number of elements, so the reference costs the same for any count.
constexpr size_t kPeriod = 509;
constexpr size_t kMargin = 256;
constexpr std::byte kUntouched{0xa5};

bool reduces(Kind kind) { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
bool input_has_blocks(Kind kind) { return kind == Kind::reduce_scatter || kind == Kind::all_to_all; }
bool output_has_blocks(Kind kind) { return kind == Kind::all_gather || kind == Kind::all_to_all; }

// Fills `out` with the endless repetition of `period`, from byte `phase` on.
void repeat(const Bytes& period, size_t phase, std::span<std::byte> out) {
  for (size_t done = 0; done < out.size();) {
    const size_t start = (phase + done) % period.size();
    const size_t bytes = std::min(period.size() - start, out.size() - done);
    std::memcpy(&out[done], &period[start], bytes);
    done += bytes;
  }
}

std::vector<Bytes> draw_inputs(const Scenario& scenario, int ranks) {
  Random random(scenario.seed);
  std::vector<Bytes> periods(ranks);
  const size_t count = std::min(kPeriod, scenario.count * ranks);
  for (Bytes& period : periods) period = random_elements(scenario.type, count, random);
  return periods;
}

void write_expected(const Scenario& scenario, const std::vector<Bytes>& inputs, int rank, std::span<std::byte> out) {
  const size_t block = scenario.count * unisono_type_size(scenario.type);
  const size_t phase = input_has_blocks(scenario.kind) ? rank * block : 0;
  if (reduces(scenario.kind)) return repeat(reference_reduce(scenario.type, scenario.op, inputs), phase, out);
  if (scenario.kind == Kind::broadcast) return repeat(inputs[scenario.root], 0, out);
  for (size_t from = 0; from * block < out.size(); ++from)
    repeat(inputs[from], phase, out.subspan(from * block, block));
}

unisono_status call(unisono_comm* comm, const Scenario& s, const void* in, void* out, const unisono_options& options) {
  switch (s.kind) {
    case Kind::all_reduce: return unisono_all_reduce(comm, in, out, s.count, s.type, s.op, &options);
    case Kind::reduce_scatter: return unisono_reduce_scatter(comm, in, out, s.count, s.type, s.op, &options);
    case Kind::all_gather: return unisono_all_gather(comm, in, out, s.count, s.type, &options);
    case Kind::all_to_all: return unisono_all_to_all(comm, in, out, s.count, s.type, &options);
    case Kind::broadcast: return unisono_broadcast(comm, out, s.count, s.type, s.root, &options);
    default: return unisono_barrier(comm, &options);
  }
}

// Where a rank's buffers lie in one arena, with margins around them.
struct Layout {
  size_t in;
  size_t in_bytes;
  size_t out;
  size_t out_bytes;
  size_t arena_bytes;
};

Layout draw_layout(const Scenario& scenario, int rank, int ranks) {
  Random random(scenario.seed + 1 + rank);
  const size_t element = unisono_type_size(scenario.type);
  const size_t block = scenario.kind == Kind::barrier ? 0 : scenario.count * element;
  // Composite types need only the alignment of their parts.
  const size_t step = scenario.type >= UNISONO_COMPLEX64 ? element / 2 : element;
  const auto draw_offset = [&] { return scenario.aligned ? 0 : random() % (kMargin / 2 / step) * step; };
  Layout layout{.in = kMargin + draw_offset(),
                .in_bytes = block * (input_has_blocks(scenario.kind) ? ranks : 1),
                .out_bytes = block * (output_has_blocks(scenario.kind) ? ranks : 1)};
  layout.out = (layout.in + layout.in_bytes) / kMargin * kMargin + 2 * kMargin + draw_offset();
  if (random() % 2 == 0 || scenario.kind == Kind::broadcast) {
    layout.out = layout.in + (layout.out_bytes < layout.in_bytes ? rank * block : 0);
    layout.in += layout.in_bytes < layout.out_bytes ? rank * block : 0;
  }
  layout.arena_bytes = std::max(layout.in + layout.in_bytes, layout.out + layout.out_bytes) + kMargin;
  return layout;
}

}  // namespace

std::shared_ptr<std::byte> Buffers::allocate(size_t bytes) {
  const auto owner = std::make_shared<Bytes>(bytes);
  return {owner, owner->data()};
}

void Buffers::copy(std::byte* to, const std::byte* from, size_t bytes) { std::memcpy(to, from, bytes); }

void expect_conforms(Communicator& world, const Scenario& scenario, Buffers& buffers) {
  SCOPED_TRACE(fmt::format("kind {}, count {}, {}, {}, root {}, seed {}", int(scenario.kind), scenario.count,
                           unisono_type_name(scenario.type), unisono_op_name(scenario.op), scenario.root,
                           scenario.seed));
  const Layout layout = draw_layout(scenario, world.rank(), world.size());
  const std::vector<Bytes> inputs = draw_inputs(scenario, world.size());
  Bytes expected(layout.arena_bytes, kUntouched);
  repeat(inputs[world.rank()], 0, std::span(expected).subspan(layout.in, layout.in_bytes));

  Bytes actual(layout.arena_bytes);
  const std::shared_ptr<std::byte> arena = buffers.allocate(layout.arena_bytes);
  buffers.copy(arena.get(), expected.data(), expected.size());
  const unisono_options options = buffers.options();
  if (options.stream == nullptr) buffers.synchronize();
  check(call(world.get(), scenario, arena.get() + layout.in, arena.get() + layout.out, options));
  buffers.copy(actual.data(), arena.get(), actual.size());
  buffers.synchronize();
  world.check();

  const std::span out = std::span(expected).subspan(layout.out, layout.out_bytes);
  write_expected(scenario, inputs, world.rank(), out);
  if (reduces(scenario.kind) && !out.empty()) {
    ASSERT_EQ(first_difference(scenario.type, out, std::span(actual).subspan(layout.out, layout.out_bytes)),
              scenario.count);
    std::memcpy(out.data(), &actual[layout.out], out.size());  // Takes over NaN payloads and padding.
  }
  ASSERT_TRUE(std::memcmp(actual.data(), expected.data(), actual.size()) == 0)
      << "byte " << std::mismatch(actual.begin(), actual.end(), expected.begin()).first - actual.begin()
      << " differs; the output is at " << layout.out << " and the input at " << layout.in;
}

void expect_conforms(Communicator& world, const Scenario& scenario) {
  Buffers host;
  expect_conforms(world, scenario, host);
}

void expect_random_calls_conform(Communicator& world, int calls, size_t most_bytes, Buffers& buffers) {
  Random random(world.size());
  for (int i = 0; i < calls; ++i) {
    Scenario scenario{.kind = kBasicKinds[i % kBasicKinds.size()], .type = pick(all_types(), random)};
    scenario.op = pick(ops_of(scenario.type), random);
    scenario.root = int(random() % world.size());
    scenario.seed = random();
    scenario.aligned = random() % 2 == 0;
    const size_t blocks = input_has_blocks(scenario.kind) || output_has_blocks(scenario.kind) ? world.size() : 1;
    const size_t most_count = most_bytes / blocks / unisono_type_size(scenario.type);
    const size_t limit = most_count >> random() % std::bit_width(most_count);
    scenario.count = random() % (limit + 1);
    expect_conforms(world, scenario, buffers);
  }
}

void expect_random_calls_conform(Communicator& world, int calls, size_t most_bytes) {
  Buffers host;
  expect_random_calls_conform(world, calls, most_bytes, host);
}

}  // namespace unisono::testing
