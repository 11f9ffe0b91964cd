#include "support/conformance.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>

namespace unisono::testing {
namespace {

// Inputs repeat after a prime number of elements, so the reference costs the same for any count.
constexpr size_t kPeriod = 509;
constexpr size_t kMargin = 256;
constexpr std::byte kUntouched{0xa5};

bool is_one_of(Kind kind, std::initializer_list<Kind> kinds) {
  return std::count(kinds.begin(), kinds.end(), kind) != 0;
}

bool reduces(Kind kind) {
  return is_one_of(
      kind, {Kind::all_reduce, Kind::reduce_scatter, Kind::reduce, Kind::scan, Kind::exscan, Kind::reduce_scatterv});
}
bool input_has_blocks(Kind kind) {
  return is_one_of(kind, {Kind::reduce_scatter, Kind::all_to_all, Kind::scatter, Kind::scatterv, Kind::reduce_scatterv,
                          Kind::all_to_allv});
}
bool output_has_blocks(Kind kind) {
  return is_one_of(
      kind, {Kind::all_gather, Kind::all_to_all, Kind::gather, Kind::gatherv, Kind::all_gatherv, Kind::all_to_allv});
}
bool has_data(Kind kind) { return !is_one_of(kind, {Kind::barrier, Kind::fan_in, Kind::fan_out}); }
bool has_input(const Scenario& s, int rank) {
  return has_data(s.kind) && (rank == s.root || !is_one_of(s.kind, {Kind::scatter, Kind::scatterv}));
}
bool has_output(const Scenario& s, int rank) {
  if (s.kind == Kind::exscan) return rank != 0;
  return has_data(s.kind) && (rank == s.root || !is_one_of(s.kind, {Kind::reduce, Kind::gather, Kind::gatherv}));
}

// In place, all_to_allv needs each pair to trade equal lengths.
bool may_be_in_place(const Scenario& s) { return s.kind != Kind::all_to_allv || s.seed % 2 == 0; }

size_t elements_between(const Scenario& s, int from, int to) {
  if (s.kind < Kind::gatherv) return s.count;
  if (!input_has_blocks(s.kind)) to = 0;
  if (!output_has_blocks(s.kind)) from = 0;
  if (may_be_in_place(s) && from < to) std::swap(from, to);
  std::minstd_rand random(s.seed % 65521 + 7919 * from + 104729 * to);
  random.discard(3);
  return random() % 5 == 0 ? 0 : random() % (s.count + 1);
}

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
  const size_t count = std::min(kPeriod, scenario.count * ranks + 1);
  for (Bytes& period : periods) period = random_elements(scenario.type, count, random);
  return periods;
}

// One of a rank's buffers, inside an arena that has margins around them.
struct Side {
  size_t start = 0;  // In bytes; the rest is in elements.
  std::vector<size_t> counts;
  std::vector<size_t> offsets;
  size_t extent = 0;
  bool packed = true;

  // Where lengths vary, blocks may also lie in reverse order, with gaps.
  void arrange(bool in_order) {
    packed = in_order;
    offsets.resize(counts.size());
    for (size_t i = 0; i < counts.size(); ++i) {
      const size_t block = packed ? i : counts.size() - 1 - i;
      offsets[block] = extent;
      extent += counts[block] + (packed ? 0 : 3);
    }
  }

  [[nodiscard]] const size_t* given_offsets() const { return packed ? nullptr : offsets.data(); }
  [[nodiscard]] size_t single_count() const { return counts.empty() ? 0 : counts.front(); }
  std::span<std::byte> block(Bytes& arena, size_t index, size_t element) const {
    return std::span(arena).subspan(start + offsets[index] * element, counts[index] * element);
  }
};

struct Layout {
  Side in;
  Side out;
  size_t arena_bytes = 0;
};

Layout draw_layout(const Scenario& s, int rank, int ranks) {
  Layout layout;
  auto& [in, out, arena_bytes] = layout;
  for (int peer = 0; peer < ranks; ++peer) {
    if (has_input(s, rank) && (peer == 0 || input_has_blocks(s.kind)))
      in.counts.push_back(elements_between(s, rank, peer));
    if (has_output(s, rank) && (peer == 0 || output_has_blocks(s.kind)))
      out.counts.push_back(elements_between(s, peer, rank));
  }
  Random random(s.seed + 1 + rank);
  const bool in_order = s.kind < Kind::gatherv || random() % 2 == 0;
  in.arrange(in_order);
  out.arrange(in_order);
  const size_t element = unisono_type_size(s.type);
  // Composite types need only the alignment of their parts.
  const size_t step = s.type >= UNISONO_COMPLEX64 ? element / 2 : element;
  const auto draw_offset = [&] { return s.aligned ? 0 : random() % (kMargin / 2 / step) * step; };
  in.start = kMargin + draw_offset();
  out.start = (in.start + in.extent * element) / kMargin * kMargin + 2 * kMargin + draw_offset();
  if (s.kind == Kind::broadcast ||
      (random() % 2 == 0 && may_be_in_place(s) && has_input(s, rank) && has_output(s, rank))) {
    out.start = in.start + (out.counts.size() < in.counts.size() ? in.offsets[rank] * element : 0);
    in.start += in.counts.size() < out.counts.size() ? out.offsets[rank] * element : 0;
  }
  arena_bytes = std::max(in.start + in.extent * element, out.start + out.extent * element) + kMargin;
  return layout;
}

unisono_status call(unisono_comm* comm, const Scenario& s, const Layout& layout, std::byte* arena,
                    const unisono_options* options) {
  const auto& [from, to, arena_bytes] = layout;
  const void* const in = from.counts.empty() ? nullptr : arena + from.start;
  void* const out = to.counts.empty() ? nullptr : arena + to.start;
  switch (s.kind) {
    case Kind::all_reduce: return unisono_all_reduce(comm, in, out, s.count, s.type, s.op, options);
    case Kind::reduce_scatter: return unisono_reduce_scatter(comm, in, out, s.count, s.type, s.op, options);
    case Kind::all_gather: return unisono_all_gather(comm, in, out, s.count, s.type, options);
    case Kind::all_to_all: return unisono_all_to_all(comm, in, out, s.count, s.type, options);
    case Kind::broadcast: return unisono_broadcast(comm, out, s.count, s.type, s.root, options);
    case Kind::barrier: return unisono_barrier(comm, options);
    case Kind::reduce: return unisono_reduce(comm, in, out, s.count, s.type, s.op, s.root, options);
    case Kind::gather: return unisono_gather(comm, in, out, s.count, s.type, s.root, options);
    case Kind::scatter: return unisono_scatter(comm, in, out, s.count, s.type, s.root, options);
    case Kind::scan: return unisono_scan(comm, in, out, s.count, s.type, s.op, options);
    case Kind::exscan: return unisono_exscan(comm, in, out, s.count, s.type, s.op, options);
    case Kind::fan_in: return unisono_fan_in(comm, s.root, options);
    case Kind::fan_out: return unisono_fan_out(comm, s.root, options);
    case Kind::gatherv:
      return unisono_gatherv(comm, in, from.single_count(), out, to.counts.data(), to.given_offsets(), s.type, s.root,
                             options);
    case Kind::scatterv:
      return unisono_scatterv(comm, in, from.counts.data(), from.given_offsets(), out, to.single_count(), s.type,
                              s.root, options);
    case Kind::all_gatherv:
      return unisono_all_gatherv(comm, in, out, to.counts.data(), to.given_offsets(), s.type, options);
    case Kind::reduce_scatterv:
      return unisono_reduce_scatterv(comm, in, from.counts.data(), from.given_offsets(), out, s.type, s.op, options);
    default:
      return unisono_all_to_allv(comm, in, from.counts.data(), from.given_offsets(), out, to.counts.data(),
                                 to.given_offsets(), s.type, options);
  }
}

// Each block of an input begins at another place in the period.
size_t phase_of(const Scenario& s, size_t block) { return 37 * block * unisono_type_size(s.type); }

Bytes expected_period(const Scenario& s, std::span<const Bytes> inputs, int rank, size_t block) {
  if (s.kind == Kind::scan || s.kind == Kind::exscan) inputs = inputs.first(rank + (s.kind == Kind::scan ? 1 : 0));
  if (reduces(s.kind)) return reference_reduce(s.type, s.op, inputs);
  return inputs[output_has_blocks(s.kind) ? block : s.root];
}

std::string describe(const Scenario& s) {
  return fmt::format("kind {}, count {}, {}, {}, root {}, seed {}", int(s.kind), s.count, unisono_type_name(s.type),
                     unisono_op_name(s.op), s.root, s.seed);
}

Bytes initial_arena(const Scenario& scenario, const Layout& layout, std::span<const Bytes> inputs, int rank) {
  Bytes arena(layout.arena_bytes, kUntouched);
  for (size_t block = 0; block < layout.in.counts.size(); ++block) {
    repeat(inputs[rank], phase_of(scenario, block), layout.in.block(arena, block, unisono_type_size(scenario.type)));
  }
  return arena;
}

// `expected` comes as the arena before the call.
void expect_result(const Scenario& scenario, const Layout& layout, std::span<const Bytes> inputs, int rank,
                   Bytes expected, Bytes& actual) {
  const size_t element = unisono_type_size(scenario.type);
  for (size_t block = 0; block < layout.out.counts.size(); ++block) {
    const std::span out = layout.out.block(expected, block, element);
    repeat(expected_period(scenario, inputs, rank, block),
           phase_of(scenario, input_has_blocks(scenario.kind) ? rank : 0), out);
    if (!reduces(scenario.kind)) continue;
    const std::span found = layout.out.block(actual, block, element);
    ASSERT_EQ(first_difference(scenario.type, out, found), layout.out.counts[block]);
    std::copy(found.begin(), found.end(), out.begin());  // Takes over NaN payloads and padding.
  }
  ASSERT_TRUE(std::memcmp(actual.data(), expected.data(), actual.size()) == 0)
      << "byte " << std::mismatch(actual.begin(), actual.end(), expected.begin()).first - actual.begin()
      << " differs; the output is at " << layout.out.start << " and the input at " << layout.in.start;
}

// A forbidden write crashes, even one that changes nothing. That holds for the pages that lie wholly in the memory.
class GuardedHostBuffers final : public Buffers {
  void allow_writes(std::span<std::byte> memory, bool allowed) override {
    const size_t page = getpagesize();
    void* first = memory.data();
    size_t bytes = memory.size();
    if (std::align(page, page, first, bytes) == nullptr) return;
    EXPECT_EQ(mprotect(first, bytes / page * page, allowed ? PROT_READ | PROT_WRITE : PROT_READ), 0);
  }
};

}  // namespace

std::shared_ptr<std::byte> Buffers::allocate(size_t bytes) {
  const auto owner = std::make_shared<Bytes>(bytes);
  return {owner, owner->data()};
}

void Buffers::copy(std::byte* to, const std::byte* from, size_t bytes) { std::memcpy(to, from, bytes); }

void expect_conforms(Communicator& world, const Scenario& scenario, Buffers& buffers) {
  SCOPED_TRACE(describe(scenario));
  const Layout layout = draw_layout(scenario, world.rank(), world.size());
  const std::vector<Bytes> inputs = draw_inputs(scenario, world.size());
  Bytes before = initial_arena(scenario, layout, inputs, world.rank());

  Bytes actual(layout.arena_bytes);
  const std::shared_ptr<std::byte> arena = buffers.allocate(layout.arena_bytes);
  buffers.copy(arena.get(), before.data(), before.size());
  unisono_options options = buffers.options();
  if (options.stream == nullptr) buffers.synchronize();
  // Ranks also mix the three ways to make a call.
  unisono_request* handle = nullptr;
  const uint64_t way = buffers.takes_requests() ? (scenario.seed / 2 + world.rank()) % 4 : 0;
  options.request = way >= 2 ? &handle : nullptr;
  options.persistent = way == 3 ? 1 : 0;
  {
    const bool only_reads = scenario.kind == Kind::broadcast && world.rank() == scenario.root;
    const std::span guarded(arena.get(), only_reads ? layout.arena_bytes : 0);
    buffers.allow_writes(guarded, false);
    const std::shared_ptr<void> at_end(nullptr, [&](void* /*nothing*/) { buffers.allow_writes(guarded, true); });
    check(call(world.get(), scenario, layout, arena.get(), &options));
    Request request;
    request.reset(handle);
    if (way == 3) request.start();
    request.wait();
  }
  buffers.copy(actual.data(), arena.get(), actual.size());
  buffers.synchronize();
  if (options.stream != nullptr) world.check();
  expect_result(scenario, layout, inputs, world.rank(), std::move(before), actual);
}

CheckedCall prepare_call(Communicator& world, const Scenario& scenario) {
  const int rank = world.rank();
  const Layout layout = draw_layout(scenario, rank, world.size());
  const std::vector<Bytes> inputs = draw_inputs(scenario, world.size());
  const auto before = std::make_shared<const Bytes>(initial_arena(scenario, layout, inputs, rank));
  const auto arena = std::make_shared<Bytes>(*before);
  return {[=, comm = world.get()](const unisono_options* options) {
            return call(comm, scenario, layout, arena->data(), options);
          },
          [=] {
            SCOPED_TRACE(describe(scenario));
            expect_result(scenario, layout, inputs, rank, *before, *arena);
            std::copy(before->begin(), before->end(), arena->begin());
          }};
}

void expect_conforms(Communicator& world, const Scenario& scenario) {
  GuardedHostBuffers host;
  expect_conforms(world, scenario, host);
}

Scenario draw_scenario(Kind kind, int ranks, size_t most_bytes, Random& random) {
  Scenario scenario{.kind = kind, .type = pick(all_types(), random)};
  scenario.op = pick(ops_of(scenario.type), random);
  scenario.root = int(random() % ranks);
  scenario.seed = random();
  scenario.aligned = random() % 2 == 0;
  const size_t blocks = input_has_blocks(scenario.kind) || output_has_blocks(scenario.kind) ? ranks : 1;
  const size_t most_count = most_bytes / blocks / unisono_type_size(scenario.type);
  const size_t limit = random() % 4 == 0 ? most_count : most_count >> random() % std::bit_width(most_count);
  scenario.count = random() % (limit + 1);
  return scenario;
}

void expect_random_calls_conform(Communicator& world, int calls, size_t most_bytes, Buffers& buffers, uint64_t seed) {
  Random random(seed << 16 | world.size());
  for (int i = 0; i < calls; ++i) {
    expect_conforms(world, draw_scenario(Kind(i % kKindCount), world.size(), most_bytes, random), buffers);
  }
}

void expect_random_calls_conform(Communicator& world, int calls, size_t most_bytes, uint64_t seed) {
  GuardedHostBuffers host;
  expect_random_calls_conform(world, calls, most_bytes, host, seed);
}

}  // namespace unisono::testing
