#include "comm/arguments.h"

#include "base/error.h"
#include "base/text.h"

namespace unisono::impl {
namespace {

[[noreturn]] void reject_op(const Call& call) {
  if (!is_builtin(call.op)) fail(UNISONO_INVALID_ARGUMENT, "{} is not an operator", int(call.op));
  std::vector<std::string_view> choices;
  for (size_t op = 0; op < kOpNames.size(); ++op) {
    if (has_op(call.type, unisono_op(op))) choices.emplace_back(kOpNames[op]);
  }
  fail(UNISONO_INVALID_ARGUMENT, "{} has no {}. Its operators are {}.", kTypes[call.type].name, kOpNames[call.op],
       join(choices));
}

struct Range {
  uintptr_t begin;
  size_t bytes;
};

Range validate_buffer(const char* name, const void* pointer, const Call& call, size_t blocks) {
  const TypeInfo& type = kTypes[call.type];
  Range range{reinterpret_cast<uintptr_t>(pointer), 0};
  ptrdiff_t bytes = 0;
  if (__builtin_mul_overflow(call.count, type.size * blocks, &bytes) || range.begin + size_t(bytes) < range.begin) {
    fail(UNISONO_INVALID_ARGUMENT, "the {}'s size overflows: {} x {} elements of {} bytes", name, blocks, call.count,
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

// In place, the shorter buffer is this rank's block of the longer one.
void validate_overlap(const Range& in, const Range& out, int rank) {
  if (in.begin >= out.begin + out.bytes || out.begin >= in.begin + in.bytes) return;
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

}  // namespace

void validate_arguments(const Call& call, int rank, int ranks) {
  const CollectiveInfo& collective = info(call.collective);
  if (!is_type(call.type)) fail(UNISONO_INVALID_ARGUMENT, "{} is not a type", int(call.type));
  if (collective.reduces && !(is_builtin(call.op) && has_op(call.type, call.op))) reject_op(call);
  if (collective.rooted && (call.root < 0 || call.root >= ranks)) {
    fail(UNISONO_INVALID_ARGUMENT, "the root is {}, but the ranks are 0 to {}", call.root, ranks - 1);
  }
  const bool one_buffer = call.collective == Collective::broadcast;
  const Range in = validate_buffer(one_buffer ? "buffer" : "input", call.in, call, block_count(collective.in, ranks));
  const Range out = validate_buffer("output", call.out, call, block_count(collective.out, ranks));
  validate_overlap(in, out, rank);
}

}  // namespace unisono::impl
