#include "capi/submit.h"
#include "comm/arguments.h"
#include "reduce/accumulator.h"

namespace unisono::impl {
namespace {

Accumulator& accumulator_behind(const unisono_accumulator* handle) {
  return required(reinterpret_cast<Accumulator*>(const_cast<unisono_accumulator*>(handle)), "the accumulator");
}

// `in` becomes the first part, by which the call is known to be for the GPU or not.
[[gnu::always_inline]] inline void read_parts(const unisono_parts* given, unisono_type out_type, Arguments& arguments) {
  const bool is_current = required(given, "the description of the parts").size == sizeof *given;
  const unisono_parts parts = is_current ? *given : read_options(given);
  if (!is_type(out_type)) fail(UNISONO_INVALID_ARGUMENT, "{} is not a type", int(out_type));
  if (const size_t most = std::max(parts.held, parts.total); most > kMostParts)
    fail(UNISONO_INVALID_ARGUMENT, "there can be at most {} parts, and not {}", kMostParts, most);
  if (int{parts.data != nullptr} + int{parts.pointers != nullptr} + int{parts.accumulator != nullptr} > 1)
    fail(UNISONO_INVALID_ARGUMENT, "give the parts as data, as pointers or as an accumulator, but in one way only");
  arguments.type = parts.type;
  arguments.parts = {.held = uint32_t(parts.held), .terms = {uint32_t(parts.total), uint32_t(out_type)}};
  if (parts.accumulator != nullptr) {
    arguments.type = accumulator_behind(parts.accumulator).call().type;
    arguments.parts = {parts.accumulator, 0, Parts::in_accumulator, arguments.parts.terms};
  } else if (parts.held != 0 && parts.pointers != nullptr) {
    arguments.in = static_cast<const std::byte*>(parts.pointers[0]);
    arguments.parts.holder = static_cast<const void*>(parts.pointers);
    arguments.parts.source = Parts::behind_pointers;
  } else if (parts.held != 0) {
    arguments.in = static_cast<const std::byte*>(parts.data);
  }
}

[[gnu::always_inline]] inline unisono_status submit_parts(const char* function, unisono_comm* comm,
                                                          const unisono_parts* parts, unisono_type out_type,
                                                          Arguments&& arguments, const unisono_options* options) {
  const unisono_status status = guarded(function, [&] { read_parts(parts, out_type, arguments); });
  if (status == UNISONO_OK) return submit(function, comm, arguments, options);
  // As after any refusal, there is no request.
  if (options != nullptr && options->size >= offsetof(unisono_options, callback) && options->request != nullptr)
    *options->request = nullptr;
  return status;
}

}  // namespace
}  // namespace unisono::impl

using namespace unisono::impl;

unisono_status unisono_all_reduce_parts(unisono_comm* comm, const unisono_parts* parts, void* out, size_t count,
                                        unisono_type out_type, unisono_op op, const unisono_options* options) {
  return submit_parts(
      __func__, comm, parts, out_type,
      {.collective = Collective::all_reduce_parts, .out = static_cast<std::byte*>(out), .count = count, .op = op},
      options);
}

unisono_status unisono_reduce_scatter_parts(unisono_comm* comm, const unisono_parts* parts, void* out,
                                            size_t count_per_rank, unisono_type out_type, unisono_op op,
                                            const unisono_options* options) {
  return submit_parts(__func__, comm, parts, out_type,
                      {.collective = Collective::reduce_scatter_parts,
                       .out = static_cast<std::byte*>(out),
                       .count = count_per_rank,
                       .op = op},
                      options);
}

unisono_status unisono_accumulator_create(size_t count, unisono_type type, unisono_op op, size_t first,
                                          unisono_accumulator** accumulator) {
  return guarded(__func__, [&] {
    unisono_accumulator*& result = required(accumulator, "the place for the accumulator");
    result = nullptr;
    Call call({.collective = Collective::all_reduce, .count = count, .type = type, .op = op});
    CustomOp custom;
    resolve_op(call, custom);
    admit_accumulator(call);
    auto made = std::make_unique<Accumulator>(call);
    made->reset(first);
    result = reinterpret_cast<unisono_accumulator*>(made.release());
  });
}

unisono_status unisono_accumulator_add(unisono_accumulator* accumulator, const void* part) {
  return guarded(__func__, [&] {
    Accumulator& own = accumulator_behind(accumulator);
    Call call = own.call();
    call.in = static_cast<const std::byte*>(part);
    admit_part(call);
    if (wants_gpu(call)) fail(UNISONO_UNSUPPORTED, "an accumulator takes only host memory. Copy the part there first.");
    own.add(call.in);
  });
}

unisono_status unisono_accumulator_reset(unisono_accumulator* accumulator, size_t first) {
  return guarded(__func__, [&] { accumulator_behind(accumulator).reset(first); });
}

unisono_status unisono_accumulator_destroy(unisono_accumulator* accumulator) {
  delete reinterpret_cast<Accumulator*>(accumulator);
  return UNISONO_OK;
}
