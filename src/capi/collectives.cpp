#include "capi/boundary.h"

using namespace unisono::impl;

namespace {

void apply_options(const unisono_options& options, Call& call) {
  if (unsigned(options.memory) > UNISONO_MEMORY_CUDA) {
    fail(UNISONO_INVALID_ARGUMENT, "{} is not a unisono_memory", int(options.memory));
  }
  if (options.memory == UNISONO_MEMORY_HOST && options.stream != nullptr) {
    fail(UNISONO_UNSUPPORTED, "a call with a stream runs on the GPU, so it cannot have UNISONO_MEMORY_HOST");
  }
  call.stream = options.stream;
  call.timeout = read_timeout(options.timeout, call.timeout);
  call.memory = options.memory;
}

unisono_status submit(const char* function, unisono_comm* comm, const void* in, void* out, Call call,
                      const unisono_options* options) {
  return guarded(function, [&] {
    Communicator& communicator = communicator_of(comm);
    call.in = static_cast<const std::byte*>(in);
    call.out = static_cast<std::byte*>(out);
    call.timeout = communicator.timeout();
    if (options != nullptr) apply_options(read_options(options), call);
    communicator.run(call);
  });
}

}  // namespace

unisono_status unisono_all_reduce(unisono_comm* comm, const void* in, void* out, size_t count, unisono_type type,
                                  unisono_op op, const unisono_options* options) {
  return submit(__func__, comm, in, out, {.collective = Collective::all_reduce, .count = count, .type = type, .op = op},
                options);
}

unisono_status unisono_reduce_scatter(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                      unisono_type type, unisono_op op, const unisono_options* options) {
  return submit(__func__, comm, in, out,
                {.collective = Collective::reduce_scatter, .count = count_per_rank, .type = type, .op = op}, options);
}

unisono_status unisono_all_gather(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                  unisono_type type, const unisono_options* options) {
  return submit(__func__, comm, in, out, {.collective = Collective::all_gather, .count = count_per_rank, .type = type},
                options);
}

unisono_status unisono_all_to_all(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                  unisono_type type, const unisono_options* options) {
  return submit(__func__, comm, in, out, {.collective = Collective::all_to_all, .count = count_per_rank, .type = type},
                options);
}

unisono_status unisono_broadcast(unisono_comm* comm, void* data, size_t count, unisono_type type, int root,
                                 const unisono_options* options) {
  return submit(__func__, comm, data, data,
                {.collective = Collective::broadcast, .count = count, .type = type, .root = root}, options);
}

unisono_status unisono_barrier(unisono_comm* comm, const unisono_options* options) {
  return submit(__func__, comm, nullptr, nullptr, {.collective = Collective::barrier}, options);
}
