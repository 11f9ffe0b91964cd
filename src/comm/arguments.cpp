#include "comm/arguments.h"

#include <functional>
#include <numeric>

#include "base/bytes.h"
#include "base/error.h"
#include "base/per_thread.h"
#include "base/text.h"
#include "reduce/accumulator.h"

namespace unisono::impl {
namespace {

[[noreturn]] void reject_op(unisono_type type, unisono_op op) {
  if (!is_builtin(op)) fail(UNISONO_INVALID_ARGUMENT, "{} is not an operator", int(op));
  std::vector<std::string_view> choices;
  for (size_t known = 0; known < kOpNames.size(); ++known) {
    if (has_op(type, unisono_op(known))) choices.emplace_back(kOpNames[known]);
  }
  fail(UNISONO_INVALID_ARGUMENT, "{} has no {}. Its operators are {}.", kTypes[type].name, kOpNames[op], join(choices));
}

// Returns the operator's code for the signature.
[[gnu::noinline]] uint8_t validate_custom_op(const Call& call, int ranks) {
  const CustomOp& custom = *call.custom;
  if (custom.function == nullptr) {
    if (custom.factor_type == call.type) return kScaledSumCode;
    fail(UNISONO_INVALID_ARGUMENT, "the scaled sum is for {}, but the call has {}", kTypes[custom.factor_type].name,
         kTypes[call.type].name);
  }
  const size_t* const counts = call.in_blocks.counts;
  for (const size_t count : counts != nullptr ? std::span(counts, ranks) : std::span(&call.count, 1)) {
    if (custom.item_size == 0 ||
        (custom.item_size % call.element_size() == 0 && count * call.element_size() % custom.item_size == 0))
      continue;
    fail(UNISONO_INVALID_ARGUMENT, "{} elements of {} do not divide into the operator's items of {} bytes", count,
         kTypes[call.type].name, custom.item_size);
  }
  return function_code(call.item_size() / call.element_size());
}

struct Range {
  uintptr_t begin;
  size_t bytes;

  [[nodiscard]] uintptr_t end() const { return begin + bytes; }
  [[nodiscard]] bool overlaps(const Range& other) const {
    return std::max(begin, other.begin) < std::min(end(), other.end());
  }
  bool operator==(const Range&) const = default;
};

Range validate_buffer(const char* name, const void* pointer, unisono_type type_code, size_t count, size_t blocks) {
  const TypeInfo& type = kTypes[type_code];
  Range range{reinterpret_cast<uintptr_t>(pointer), 0};
  ptrdiff_t bytes = 0;
  if (__builtin_mul_overflow(count, type.size * blocks, &bytes) || range.begin + size_t(bytes) < range.begin) {
    fail(UNISONO_INVALID_ARGUMENT, "the {}'s size overflows: {} x {} elements of {} bytes", name, blocks, count,
         type.size);
  }
  range.bytes = size_t(bytes);
  if (range.bytes == 0) return range;
  if (pointer == nullptr) fail(UNISONO_INVALID_ARGUMENT, "the {} is null", name);
  if ((range.begin & (type.alignment - 1)) != 0) {
    fail(UNISONO_INVALID_ARGUMENT, "the {} at {} is not aligned to the {} bytes that {} needs", name, pointer,
         type.alignment, type.name);
  }
  return range;
}

constexpr size_t kCountLimit = size_t{1} << 32;  // Far from any overflow, with any type and any number of ranks.

// Whether the buffers are of the usual kind, which takes few instructions to accept.
bool are_plainly_valid(const Call& call, size_t in_blocks, size_t out_blocks) {
  if (call.count - 1 >= kCountLimit) return call.count == 0;
  const auto in = reinterpret_cast<uintptr_t>(call.in);
  const auto out = reinterpret_cast<uintptr_t>(call.out);
  if (intptr_t(in) <= 0 || intptr_t(out) <= 0) [[unlikely]] {
    const uintptr_t only = (out_blocks == 0 ? in : 0) | (in_blocks == 0 ? out : 0);
    return intptr_t(only) > 0 && (only & (kTypes[call.type].alignment - 1)) == 0;
  }
  const size_t block = call.block_bytes();
  const bool apart = in + in_blocks * block <= out || out + out_blocks * block <= in;
  return ((in | out) & (kTypes[call.type].alignment - 1)) == 0 && (apart || (in == out && in_blocks == out_blocks));
}

// In place, the shorter buffer is this rank's block of the longer one.
[[gnu::noinline]] void validate_equal_blocks(const Call& call, size_t in_blocks, size_t out_blocks, int rank) {
  const bool one_buffer = call.collective == Collective::broadcast || is_message(call.collective);
  const Range in = validate_buffer(one_buffer ? "buffer" : "input", call.in, call.type, call.count, in_blocks);
  const Range out = validate_buffer(one_buffer ? "buffer" : "output", call.out, call.type, call.count, out_blocks);
  if (!in.overlaps(out)) return;
  const char* rule = "in == out";
  bool in_place = in.begin == out.begin;
  if (in.bytes < out.bytes) {
    rule = "in == out + rank * count_per_rank";
    in_place = in.begin == out.begin + rank * in.bytes;
  } else if (out.bytes < in.bytes) {
    rule = "out == in + rank * count_per_rank";
    in_place = out.begin == in.begin + rank * out.bytes;
  }
  if (!in_place) fail(UNISONO_INVALID_ARGUMENT, "the input and the output partly overlap. In place means {}.", rule);
}

void list_blocks(const char* name, const void* pointer, const Call& call, const Blocks& layout, size_t blocks,
                 std::vector<Range>& ranges) {
  ranges.clear();
  size_t end = 0;
  for (size_t block = 0; block < blocks; ++block) {
    const size_t count = layout.counts != nullptr ? layout.counts[block] : call.count;
    const size_t offset = layout.offsets != nullptr && count != 0 ? layout.offsets[block] : end;
    if (__builtin_add_overflow(offset, count, &end))
      fail(UNISONO_INVALID_ARGUMENT, "the {}'s size overflows in block {}", name, block);
    const Range so_far = validate_buffer(name, pointer, call.type, end, 1);
    ranges.push_back(count == 0 ? Range{}
                                : Range{so_far.begin + offset * call.element_size(), count * call.element_size()});
  }
}

void validate_varied_blocks(Call& call, size_t in_blocks, size_t out_blocks, int rank) {
  auto& [inputs, outputs] = per_thread<std::array<std::vector<Range>, 2>>();
  list_blocks("input", call.in, call, call.in_blocks, in_blocks, inputs);
  list_blocks("output", call.out, call, call.out_blocks, out_blocks, outputs);
  if (!inputs.empty() && !outputs.empty()) {
    Range& own_input = inputs[inputs.size() == 1 ? 0 : rank];
    const Range& own_output = outputs[outputs.size() == 1 ? 0 : rank];
    if (own_input.bytes != own_output.bytes) {
      fail(UNISONO_INVALID_ARGUMENT, "this rank's own block has {} elements in the input, but {} in the output",
           own_input.bytes / call.element_size(), own_output.bytes / call.element_size());
    }
    // One base pointer is not enough: the blocks may lie apart behind it.
    call.in_place = call.in == call.out && inputs == outputs;
    if (call.in_place) {
      inputs.clear();
    } else if (own_input == own_output) {
      own_input = {};
    }
  }
  std::erase(outputs, Range{});
  const auto earlier = [](const Range& a, const Range& b) { return a.end() <= b.begin; };
  std::sort(outputs.begin(), outputs.end(), [](const Range& a, const Range& b) { return a.begin < b.begin; });
  if (std::adjacent_find(outputs.begin(), outputs.end(), std::mem_fn(&Range::overlaps)) != outputs.end()) {
    fail(UNISONO_INVALID_ARGUMENT, "blocks of the output overlap each other");
  }
  for (const Range& input : inputs) {
    const auto next = std::lower_bound(outputs.begin(), outputs.end(), input, earlier);
    if (next != outputs.end() && next->overlaps(input))
      fail(UNISONO_INVALID_ARGUMENT, "the input and the output partly overlap");
  }
}

// All that the blocks span, if they ascend without overlap, and are far from any overflow.
std::optional<Range> plain_extent(const void* pointer, const Call& call, const Blocks& layout, size_t blocks) {
  size_t end = layout.counts == nullptr ? blocks * call.count : 0;
  size_t all_bits = end;
  bool ascends = true;
  for (size_t block = 0; block < blocks && layout.counts != nullptr; ++block) {
    const size_t offset = layout.offsets != nullptr ? layout.offsets[block] : end;
    ascends &= offset >= end;
    all_bits |= offset | layout.counts[block];
    end = offset + layout.counts[block];
  }
  const auto begin = reinterpret_cast<uintptr_t>(pointer);
  const bool is_usable = end == 0 || (intptr_t(begin) > 0 && (begin & (kTypes[call.type].alignment - 1)) == 0);
  if (!ascends || all_bits >= kCountLimit || !is_usable) return std::nullopt;
  return Range{begin, end * call.element_size()};
}

bool are_plainly_valid_blocks(const Call& call, size_t in_blocks, size_t out_blocks, int rank) {
  const std::optional<Range> in = plain_extent(call.in, call, call.in_blocks, in_blocks);
  const std::optional<Range> out = plain_extent(call.out, call, call.out_blocks, out_blocks);
  const auto own_count = [&](const Blocks& layout) {
    return layout.counts != nullptr ? layout.counts[rank] : call.count;
  };
  return in && out && call.in != call.out && !in->overlaps(*out) &&
         (in_blocks == 0 || out_blocks == 0 || own_count(call.in_blocks) == own_count(call.out_blocks));
}

// Where all ranks know the lengths, the signature holds their sum and their hash.
[[gnu::noinline]] void admit_varied(Call& call, size_t in_blocks, size_t out_blocks, int rank, int ranks) {
  const CollectiveInfo& collective = info(call.collective);
  if ((collective.in == Extent::block_per_rank && in_blocks != 0 && call.in_blocks.counts == nullptr) ||
      (collective.out == Extent::block_per_rank && out_blocks != 0 && call.out_blocks.counts == nullptr)) {
    fail(UNISONO_INVALID_ARGUMENT, "the array of counts is null");
  }
  call.signature.count = 0;
  if (collective.lengths == Lengths::shared) {
    const size_t* const counts =
        collective.in == Extent::block_per_rank ? call.in_blocks.counts : call.out_blocks.counts;
    call.count = counts[rank];
    uint64_t digest = 0;
    for (int block = 0; block < ranks; ++block) {
      call.signature.count += counts[block];
      digest += scramble(counts[block] ^ uint64_t(block) << 48);
    }
    call.signature.lengths_digest = uint32_t(digest);
  }
  if (!are_plainly_valid_blocks(call, in_blocks, out_blocks, rank))
    validate_varied_blocks(call, in_blocks, out_blocks, rank);
}

void refuse_scaled_sum(const Call& call) {
  if (call.signature.op == kScaledSumCode)
    fail(UNISONO_INVALID_ARGUMENT, "a scaled sum has one factor per rank, and so no form over parts");
}

void validate_output_type(const Call& call, unisono_type out_type) {
  if (out_type == call.type) return;
  if (call.has_function())
    fail(UNISONO_INVALID_ARGUMENT, "with the user's operator, the output must have the parts' type");
  if (kTypes[call.type].ops == kFloatOps && kTypes[out_type].ops == kFloatOps && out_type != UNISONO_FLOAT64) return;
  fail(UNISONO_INVALID_ARGUMENT,
       "parts of {} cannot have an output of {}. Only real floats are converted, and to at most 32 bits.",
       kTypes[call.type].name, kTypes[out_type].name);
}

void validate_accumulator(const Call& call, const Accumulator& accumulator, size_t blocks) {
  const Call& own = accumulator.call();
  if (own.count != call.count * blocks) {
    fail(UNISONO_INVALID_ARGUMENT, "the accumulator's parts have {} elements, but the call needs {}", own.count,
         call.count * blocks);
  }
  if (own.op != call.op) fail(UNISONO_INVALID_ARGUMENT, "the accumulator was made for another operator");
}

[[gnu::noinline]] void admit_parts(Call& call, size_t blocks, int rank) {
  const Parts& parts = call.parts;
  const auto out_type = unisono_type(parts.terms.out_type);
  call.signature.parts = parts.terms;
  refuse_scaled_sum(call);
  const bool is_usual = out_type == call.type && parts.source == Parts::in_input && call.in != call.out;
  if (is_usual && parts.held * blocks <= kMostParts && are_plainly_valid(call, parts.held * blocks, 1)) return;
  validate_output_type(call, out_type);
  const Range out = validate_buffer("output", call.out, out_type, call.count, 1);
  if (parts.source == Parts::in_accumulator)
    return validate_accumulator(call, *static_cast<const Accumulator*>(parts.holder), blocks);
  const auto validate_rows = [&](const void* data, size_t rows) {
    const Range in = validate_buffer("input", data, call.type, call.count, rows * blocks);
    if (!in.overlaps(out)) return;
    const size_t own_block = blocks == 1 ? 0 : rank * out.bytes;
    if (out_type == call.type && out.begin >= in.begin && (out.begin - in.begin) % (blocks * out.bytes) == own_block)
      return;
    fail(UNISONO_INVALID_ARGUMENT,
         "the parts and the output partly overlap. In place, the output is {}one of the parts.",
         blocks == 1 ? "" : "this rank's block of ");
  };
  if (parts.source == Parts::in_input) return validate_rows(call.in, parts.held);
  for (const void* part : std::span(static_cast<const void* const*>(parts.holder), parts.held)) validate_rows(part, 1);
}

}  // namespace

void admit(Call& call, int rank, int ranks) {
  const CollectiveInfo& collective = info(call.collective);
  if (!is_type(call.type)) fail(UNISONO_INVALID_ARGUMENT, "{} is not a type", int(call.type));
  call.signature = {call.count, {call.root}, call.collective, uint8_t(call.type), uint8_t(call.op), Placement::host};
  if (call.custom != nullptr) {
    call.signature.op = validate_custom_op(call, ranks);
  } else if (collective.reduces && !(is_builtin(call.op) && has_op(call.type, call.op))) {
    reject_op(call.type, call.op);
  }
  if (const int other = is_message(call.collective) ? call.peer : call.root; other < 0 || other >= ranks) {
    fail(UNISONO_INVALID_ARGUMENT, "the {} is {}, but the ranks are 0 to {}",
         is_message(call.collective) ? "peer" : "root", other, ranks - 1);
  }
  size_t in_blocks = block_count(collective.in, ranks);
  size_t out_blocks = block_count(collective.out, ranks);
  if (collective.root == Root::has_the_input && rank != call.root) {
    in_blocks = 0;
    call.in = nullptr;
    call.in_blocks = {};
  }
  if ((collective.root == Root::has_the_output && rank != call.root) ||
      (call.collective == Collective::exscan && rank == 0)) {
    out_blocks = 0;
    call.out = nullptr;
    call.out_blocks = {};
  }
  if (collective.lengths != Lengths::equal) return admit_varied(call, in_blocks, out_blocks, rank, ranks);
  if (is_over_parts(call.collective)) return admit_parts(call, in_blocks, rank);
  call.in_place = call.in == call.out;
  if (!are_plainly_valid(call, in_blocks, out_blocks)) validate_equal_blocks(call, in_blocks, out_blocks, rank);
}

void admit_accumulator(const Call& call) {
  Call without_buffers = call;
  without_buffers.count = 0;
  admit(without_buffers, 0, 1);
  refuse_scaled_sum(without_buffers);
  if (call.custom != nullptr) validate_custom_op(call, 1);
  if (call.count > PTRDIFF_MAX / std::max(sizeof(float), call.element_size()))
    fail(UNISONO_INVALID_ARGUMENT, "the size of a part overflows: {} elements of {}", call.count,
         kTypes[call.type].name);
}

void admit_part(const Call& call) { validate_buffer("part", call.in, call.type, call.count, 1); }

}  // namespace unisono::impl
