// One entry for all calls. The Python side has checked the lengths of the arrays.
#pragma once

#include <mutex>

#include "buffer.h"

namespace unisono::python {

enum class Kind {
  all_reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  broadcast,
  barrier,
  reduce,
  gather,
  scatter,
  scan,
  exscan,
  fan_in,
  fan_out,
  gatherv,
  scatterv,
  all_gatherv,
  reduce_scatterv,
  all_to_allv,
  send,
  receive,
  reduce_local
};

inline constexpr std::array kKindNames{"all_reduce",  "reduce_scatter",  "all_gather",  "all_to_all", "broadcast",
                                       "barrier",     "reduce",          "gather",      "scatter",    "scan",
                                       "exscan",      "fan_in",          "fan_out",     "gatherv",    "scatterv",
                                       "all_gatherv", "reduce_scatterv", "all_to_allv", "send",       "receive",
                                       "reduce_local"};

// A call holds a reference, so another thread may close the communicator meanwhile.
struct SharedCommunicator {
  explicit SharedCommunicator(unisono_comm* comm) : handle(Communicator::adopt(comm)) {}

  Communicator handle;
  std::mutex collectives;
};

// Counts and offsets of the input, then of the output.
using Layout = std::array<std::vector<size_t>, 4>;

struct CallArguments {
  const void* in;
  void* out;
  size_t count;
  unisono_type type;
  unisono_op op;
  int root;
  int tag;
  Layout layout;
  unisono_options options;
};

inline unisono_status dispatch(Kind kind, unisono_comm* comm, const CallArguments& arguments) {
  const auto& [in, out, count, type, op, root, tag, layout, chosen] = arguments;
  const auto list = [&](size_t index) {
    return arguments.layout[index].empty() ? nullptr : arguments.layout[index].data();
  };
  const unisono_options* const options = &chosen;
  switch (kind) {
    case Kind::all_reduce: return unisono_all_reduce(comm, in, out, count, type, op, options);
    case Kind::reduce_scatter: return unisono_reduce_scatter(comm, in, out, count, type, op, options);
    case Kind::all_gather: return unisono_all_gather(comm, in, out, count, type, options);
    case Kind::all_to_all: return unisono_all_to_all(comm, in, out, count, type, options);
    case Kind::broadcast:  // The root has only an input.
      return unisono_broadcast(comm, in != nullptr ? const_cast<void*>(in) : out, count, type, root, options);
    case Kind::barrier: return unisono_barrier(comm, options);
    case Kind::reduce: return unisono_reduce(comm, in, out, count, type, op, root, options);
    case Kind::gather: return unisono_gather(comm, in, out, count, type, root, options);
    case Kind::scatter: return unisono_scatter(comm, in, out, count, type, root, options);
    case Kind::scan: return unisono_scan(comm, in, out, count, type, op, options);
    case Kind::exscan: return unisono_exscan(comm, in, out, count, type, op, options);
    case Kind::fan_in: return unisono_fan_in(comm, root, options);
    case Kind::fan_out: return unisono_fan_out(comm, root, options);
    case Kind::gatherv: return unisono_gatherv(comm, in, count, out, list(2), list(3), type, root, options);
    case Kind::scatterv: return unisono_scatterv(comm, in, list(0), list(1), out, count, type, root, options);
    case Kind::all_gatherv: return unisono_all_gatherv(comm, in, out, list(2), list(3), type, options);
    case Kind::reduce_scatterv: return unisono_reduce_scatterv(comm, in, list(0), list(1), out, type, op, options);
    case Kind::all_to_allv:
      return unisono_all_to_allv(comm, in, list(0), list(1), out, list(2), list(3), type, options);
    case Kind::send: return unisono_send(comm, in, count, type, root, tag, options);
    case Kind::receive: return unisono_receive(comm, out, count, type, root, tag, options);
    default: return unisono_reduce_local(in, out, count, type, op, options);
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the copy keeps the communicator alive.
inline void call(Kind kind, std::shared_ptr<SharedCommunicator> comm, const ArrayBuffer* in, const ArrayBuffer* out,
                 size_t count, int op, int root, int tag, std::optional<Layout> layout, uintptr_t stream,
                 double timeout) {
  const bool on_gpu = stream != 0 || (in != nullptr && in->on_gpu()) || (out != nullptr && out->on_gpu());
  const ArrayBuffer* const typed = in != nullptr ? in : out;
  const CallArguments arguments{in != nullptr ? in->array.data() : nullptr,
                                out != nullptr ? const_cast<void*>(out->array.data()) : nullptr,
                                count,
                                typed != nullptr ? typed->type : UNISONO_UINT8,
                                unisono_op(op),
                                root,
                                tag,
                                std::move(layout).value_or(Layout{}),
                                {sizeof(unisono_options), std::bit_cast<void*>(stream), timeout,
                                 on_gpu ? UNISONO_MEMORY_CUDA : UNISONO_MEMORY_HOST}};
  without_gil([&] {
    std::unique_lock<std::mutex> turn;
    if (kind < Kind::send) turn = std::unique_lock(comm->collectives);
    check(dispatch(kind, comm ? comm->handle.get() : nullptr, arguments));
  });
}

}  // namespace unisono::python
