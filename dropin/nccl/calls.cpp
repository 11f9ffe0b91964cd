// Collectives, messages, groups and operators.

#include "nccl/comm.h"

namespace unisono::dropin {
namespace {

constexpr std::array kOps{UNISONO_SUM, UNISONO_PRODUCT, UNISONO_MAX, UNISONO_MIN, UNISONO_AVERAGE};
constexpr std::array kTypes{UNISONO_INT8,    UNISONO_UINT8,    UNISONO_INT32,       UNISONO_UINT32,
                            UNISONO_INT64,   UNISONO_UINT64,   UNISONO_FLOAT16,     UNISONO_FLOAT32,
                            UNISONO_FLOAT64, UNISONO_BFLOAT16, UNISONO_FLOAT8_E4M3, UNISONO_FLOAT8_E5M2};

// One call on its way to Unisono.
struct Call {
  Call(Comm& on, int nccl_type, void* stream)
      : comm(on), native(on.active()), type(type_for(nccl_type)), scope(on.context) {
    options.stream = stream_for(stream);
    if (stream != nullptr && cuda::call("cuStreamIsCapturing", stream, &capture) == 0 && capture != 0)
      on.is_in_graphs = true;
  }

  // It may put other elements in the place of `in`.
  unisono_op op_for(int op, const void*& in, size_t count) {
    if (unsigned(op) < kOps.size()) return kOps.at(op);
    if (!comm.scalings.contains(op)) refuse(std::to_string(op) + " is not an operator of this communicator");
    Comm::Scaling scaling = comm.scalings.at(op);
    if (scaling.factor_on_device != nullptr && capture != 0) {
      if (scaling.type != type) refuse("the operator is for another type");
      in = premultiply(comm, scaling, in, count, options.stream);
      return UNISONO_SUM;
    }
    if (scaling.factor_on_device != nullptr) {
      if (options.stream != nullptr) cuda::require("cuStreamSynchronize", options.stream);
      cuda::copy(scaling.factor.data(), scaling.factor_on_device, unisono_type_size(scaling.type));
    }
    unisono_op made{};
    check(unisono_op_create_scaled_sum(scaling.factor.data(), scaling.type, &made));
    own_op = {nullptr, [made](void* /*nothing*/) { unisono_op_destroy(made); }};
    return made;
  }

  template <class Function, class... Arguments>
  void run(Function* function, Arguments... arguments) const {
    check(function(native.get(), arguments..., &options));
  }

  Comm& comm;
  int capture = 0;
  Native native;
  unisono_type type;
  cuda::Scope scope;
  unisono_options options{.size = sizeof(unisono_options)};
  std::shared_ptr<void> own_op;
};

// As in NCCL, a call that is refused fails its whole group.
template <class Body>
Result submit(Comm* comm, int type, void* stream, const Body& body) {
  return guarded([&] {
    try {
      const std::shared_ptr<Comm> held = hold(comm);
      if (unisono_group_depth() != 0) group().used.push_back(held);
      Call call(*held, type, stream);
      body(call);
    } catch (...) {
      if (unisono_group_depth() != 0) group().failure = std::current_exception();
      throw;
    }
  });
}

// A config only tunes NCCL's kernels, apart from its event. That is recorded before the launch, as NCCL may too.
template <class Plain, class... Arguments>
Result with_config(const CallConfig* given, Comm* comm, void* stream, Plain* plain, Arguments... arguments) {
  constexpr int kAnyType = 0;
  const Result applied = submit(comm, kAnyType, stream, [&](const Call& call) {
    void* const event = read_versioned(given, {}, "NCCL_COLLCONFIG_INITIALIZER").launch_event;
    if (event != nullptr) cuda::require("cuEventRecord", event, call.options.stream);
  });
  return applied != Result::success ? applied : plain(arguments..., comm, stream);
}

}  // namespace

unisono_type type_for(int nccl_type) {
  if (unsigned(nccl_type) >= kTypes.size()) refuse(std::to_string(nccl_type) + " is not an ncclDataType_t");
  return kTypes.at(nccl_type);
}

size_t bytes_of(size_t count, unisono_type type) {
  if (count > SIZE_MAX / unisono_type_size(type)) refuse("the count " + std::to_string(count) + " is too large");
  return count * unisono_type_size(type);
}

NCCL_FUNCTION(Result, ncclAllReduce, const void* in, void* out, size_t count, int type, int op, Comm* comm,
              void* stream) {
  return submit(comm, type, stream, [&](Call& call) {
    const unisono_op own = call.op_for(op, in, count);
    call.run(unisono_all_reduce, in, out, count, call.type, own);
  });
}

NCCL_FUNCTION(Result, ncclReduce, const void* in, void* out, size_t count, int type, int op, int root, Comm* comm,
              void* stream) {
  return submit(comm, type, stream, [&](Call& call) {
    const unisono_op own = call.op_for(op, in, count);
    call.run(unisono_reduce, in, out, count, call.type, own, root);
  });
}

NCCL_FUNCTION(Result, ncclReduceScatter, const void* in, void* out, size_t count, int type, int op, Comm* comm,
              void* stream) {
  return submit(comm, type, stream, [&](Call& call) {
    const unisono_op own = call.op_for(op, in, count * call.native->size());
    call.run(unisono_reduce_scatter, in, out, count, call.type, own);
  });
}

NCCL_FUNCTION(Result, ncclBroadcast, const void* in, void* out, size_t count, int type, int root, Comm* comm,
              void* stream) {
  FORWARD_IF_FOREIGN(comm, ncclBroadcast, in, out, count, type, root, comm, stream)
  return submit(comm, type, stream, [&](Call& call) {
    if (in != out && count != 0 && root == call.native->rank()) {
      required(static_cast<const char*>(in), "the input");
      required(static_cast<char*>(out), "the output");
      const size_t bytes = count * unisono_type_size(call.type);
      call.options.stream != nullptr ? cuda::require("cuMemcpyAsync", out, in, bytes, call.options.stream)
                                     : cuda::copy(out, in, bytes);
    }
    call.run(unisono_broadcast, out, count, call.type, root);
  });
}

NCCL_FUNCTION(Result, ncclBcast, void* data, size_t count, int type, int root, Comm* comm, void* stream) {
  return ncclBroadcast(data, data, count, type, root, comm, stream);
}

NCCL_FUNCTION(Result, ncclAllGather, const void* in, void* out, size_t count, int type, Comm* comm, void* stream) {
  return submit(comm, type, stream, [&](Call& call) { call.run(unisono_all_gather, in, out, count, call.type); });
}

NCCL_FUNCTION(Result, ncclAlltoAll, const void* in, void* out, size_t count, int type, Comm* comm, void* stream) {
  return submit(comm, type, stream, [&](Call& call) { call.run(unisono_all_to_all, in, out, count, call.type); });
}

NCCL_FUNCTION(Result, ncclGather, const void* in, void* out, size_t count, int type, int root, Comm* comm,
              void* stream) {
  return submit(comm, type, stream, [&](Call& call) { call.run(unisono_gather, in, out, count, call.type, root); });
}

NCCL_FUNCTION(Result, ncclScatter, const void* in, void* out, size_t count, int type, int root, Comm* comm,
              void* stream) {
  return submit(comm, type, stream, [&](Call& call) { call.run(unisono_scatter, in, out, count, call.type, root); });
}

NCCL_FUNCTION(Result, ncclAllReduceConfig, const void* in, void* out, size_t count, int type, int op, Comm* comm,
              void* stream, const CallConfig* config) {
  return with_config(config, comm, stream, ncclAllReduce, in, out, count, type, op);
}

NCCL_FUNCTION(Result, ncclReduceConfig, const void* in, void* out, size_t count, int type, int op, int root, Comm* comm,
              void* stream, const CallConfig* config) {
  return with_config(config, comm, stream, ncclReduce, in, out, count, type, op, root);
}

NCCL_FUNCTION(Result, ncclReduceScatterConfig, const void* in, void* out, size_t count, int type, int op, Comm* comm,
              void* stream, const CallConfig* config) {
  return with_config(config, comm, stream, ncclReduceScatter, in, out, count, type, op);
}

NCCL_FUNCTION(Result, ncclBroadcastConfig, const void* in, void* out, size_t count, int type, int root, Comm* comm,
              void* stream, const CallConfig* config) {
  return with_config(config, comm, stream, ncclBroadcast, in, out, count, type, root);
}

NCCL_FUNCTION(Result, ncclAllGatherConfig, const void* in, void* out, size_t count, int type, Comm* comm, void* stream,
              const CallConfig* config) {
  return with_config(config, comm, stream, ncclAllGather, in, out, count, type);
}

NCCL_FUNCTION(Result, ncclAlltoAllConfig, const void* in, void* out, size_t count, int type, Comm* comm, void* stream,
              const CallConfig* config) {
  return with_config(config, comm, stream, ncclAlltoAll, in, out, count, type);
}

NCCL_FUNCTION(Result, ncclGatherConfig, const void* in, void* out, size_t count, int type, int root, Comm* comm,
              void* stream, const CallConfig* config) {
  return with_config(config, comm, stream, ncclGather, in, out, count, type, root);
}

NCCL_FUNCTION(Result, ncclScatterConfig, const void* in, void* out, size_t count, int type, int root, Comm* comm,
              void* stream, const CallConfig* config) {
  return with_config(config, comm, stream, ncclScatter, in, out, count, type, root);
}

// NCCL lets the two ends of a message name different types.
NCCL_FUNCTION(Result, ncclSend, const void* data, size_t count, int type, int peer, Comm* comm, void* stream) {
  return submit(comm, type, stream,
                [&](Call& call) { call.run(unisono_send, data, bytes_of(count, call.type), UNISONO_UINT8, peer, 0); });
}

NCCL_FUNCTION(Result, ncclRecv, void* data, size_t count, int type, int peer, Comm* comm, void* stream) {
  return submit(comm, type, stream, [&](Call& call) {
    call.run(unisono_receive, data, bytes_of(count, call.type), UNISONO_UINT8, peer, 0);
  });
}

NCCL_FUNCTION(Result, ncclGroupStart) {
  return guarded([] { check(unisono_group_begin()); });
}

NCCL_FUNCTION(Result, ncclGroupEnd) {
  return guarded([] {
    if (unisono_group_depth() == 0) refuse("ncclGroupEnd has no ncclGroupStart", UNISONO_UNSUPPORTED);
    const Group ended = unisono_group_depth() == 1 ? std::exchange(group(), {}) : Group{};
    check(ended.failure ? unisono_group_cancel() : unisono_group_end(nullptr));
    if (ended.failure) std::rethrow_exception(ended.failure);
    for (const std::function<void()>& start : ended.starts) start();
    for (const std::function<void()>& finish : ended.set_ups) finish();
  });
}

NCCL_FUNCTION(Result, ncclRedOpCreatePreMulSum, int* op, const void* factor, int type, int residence, Comm* comm) {
  return guarded([&] {
    constexpr int kOnDevice = 0;
    std::map<int, Comm::Scaling>& scalings = hold(comm)->scalings;
    required(static_cast<const char*>(factor), "the factor");
    Comm::Scaling scaling{type_for(type), {}, residence == kOnDevice ? factor : nullptr};
    if (residence != kOnDevice) std::memcpy(scaling.factor.data(), factor, unisono_type_size(scaling.type));
    required(op, "the place for the operator") = scalings.empty() ? int(kOps.size()) : scalings.rbegin()->first + 1;
    scalings.emplace(*op, scaling);
  });
}

NCCL_FUNCTION(Result, ncclRedOpDestroy, int op, Comm* comm) {
  return guarded([&] {
    if (hold(comm)->scalings.erase(op) == 0) refuse(std::to_string(op) + " is not an operator of this communicator");
  });
}

}  // namespace unisono::dropin
