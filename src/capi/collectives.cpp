#include "capi/submit.h"

using namespace unisono::impl;

namespace {

const std::byte* as_bytes(const void* data) { return static_cast<const std::byte*>(data); }
std::byte* as_bytes(void* data) { return static_cast<std::byte*>(data); }

Arguments receive_of(void* data, size_t count, unisono_type type, int peer, int tag) {
  return {
      .collective = Collective::receive, .out = as_bytes(data), .count = count, .type = type, .peer = peer, .tag = tag};
}

}  // namespace

unisono_status unisono_all_reduce(unisono_comm* comm, const void* in, void* out, size_t count, unisono_type type,
                                  unisono_op op, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::all_reduce,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count,
                 .type = type,
                 .op = op},
                options);
}

unisono_status unisono_reduce_scatter(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                      unisono_type type, unisono_op op, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::reduce_scatter,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count_per_rank,
                 .type = type,
                 .op = op},
                options);
}

unisono_status unisono_all_gather(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                  unisono_type type, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::all_gather,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count_per_rank,
                 .type = type},
                options);
}

unisono_status unisono_all_to_all(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                  unisono_type type, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::all_to_all,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count_per_rank,
                 .type = type},
                options);
}

unisono_status unisono_broadcast(unisono_comm* comm, void* data, size_t count, unisono_type type, int root,
                                 const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::broadcast,
                 .in = as_bytes(data),
                 .out = as_bytes(data),
                 .count = count,
                 .type = type,
                 .root = root},
                options);
}

unisono_status unisono_barrier(unisono_comm* comm, const unisono_options* options) {
  return submit(__func__, comm, {.collective = Collective::barrier}, options);
}

unisono_status unisono_reduce(unisono_comm* comm, const void* in, void* out, size_t count, unisono_type type,
                              unisono_op op, int root, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::reduce,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count,
                 .type = type,
                 .op = op,
                 .root = root},
                options);
}

unisono_status unisono_gather(unisono_comm* comm, const void* in, void* out, size_t count_per_rank, unisono_type type,
                              int root, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::gather,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count_per_rank,
                 .type = type,
                 .root = root},
                options);
}

unisono_status unisono_scatter(unisono_comm* comm, const void* in, void* out, size_t count_per_rank, unisono_type type,
                               int root, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::scatter,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count_per_rank,
                 .type = type,
                 .root = root},
                options);
}

unisono_status unisono_scan(unisono_comm* comm, const void* in, void* out, size_t count, unisono_type type,
                            unisono_op op, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::scan,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count,
                 .type = type,
                 .op = op},
                options);
}

unisono_status unisono_exscan(unisono_comm* comm, const void* in, void* out, size_t count, unisono_type type,
                              unisono_op op, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::exscan,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = count,
                 .type = type,
                 .op = op},
                options);
}

unisono_status unisono_fan_in(unisono_comm* comm, int root, const unisono_options* options) {
  return submit(__func__, comm, {.collective = Collective::fan_in, .root = root}, options);
}

unisono_status unisono_fan_out(unisono_comm* comm, int root, const unisono_options* options) {
  return submit(__func__, comm, {.collective = Collective::fan_out, .root = root}, options);
}

unisono_status unisono_gatherv(unisono_comm* comm, const void* in, size_t in_count, void* out, const size_t* counts,
                               const size_t* offsets, unisono_type type, int root, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::gatherv,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = in_count,
                 .type = type,
                 .root = root,
                 .out_blocks = {counts, offsets}},
                options);
}

unisono_status unisono_scatterv(unisono_comm* comm, const void* in, const size_t* counts, const size_t* offsets,
                                void* out, size_t out_count, unisono_type type, int root,
                                const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::scatterv,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .count = out_count,
                 .type = type,
                 .root = root,
                 .in_blocks = {counts, offsets}},
                options);
}

unisono_status unisono_all_gatherv(unisono_comm* comm, const void* in, void* out, const size_t* counts,
                                   const size_t* offsets, unisono_type type, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::all_gatherv,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .type = type,
                 .out_blocks = {counts, offsets}},
                options);
}

unisono_status unisono_reduce_scatterv(unisono_comm* comm, const void* in, const size_t* counts, const size_t* offsets,
                                       void* out, unisono_type type, unisono_op op, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::reduce_scatterv,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .type = type,
                 .op = op,
                 .in_blocks = {counts, offsets}},
                options);
}

unisono_status unisono_all_to_allv(unisono_comm* comm, const void* in, const size_t* in_counts,
                                   const size_t* in_offsets, void* out, const size_t* out_counts,
                                   const size_t* out_offsets, unisono_type type, const unisono_options* options) {
  return submit(__func__, comm,
                {.collective = Collective::all_to_allv,
                 .in = as_bytes(in),
                 .out = as_bytes(out),
                 .type = type,
                 .in_blocks = {in_counts, in_offsets},
                 .out_blocks = {out_counts, out_offsets}},
                options);
}

unisono_status unisono_send(unisono_comm* comm, const void* data, size_t count, unisono_type type, int peer, int tag,
                            const unisono_options* options) {
  return submit(
      __func__, comm,
      {.collective = Collective::send, .in = as_bytes(data), .count = count, .type = type, .peer = peer, .tag = tag},
      options);
}

unisono_status unisono_receive(unisono_comm* comm, void* data, size_t count, unisono_type type, int peer, int tag,
                               const unisono_options* options) {
  const Arguments arguments = receive_of(data, count, type, peer, tag);
  if (peer == UNISONO_ANY_SOURCE) return submit_receive(__func__, comm, arguments, {peer, count}, options);
  return submit(__func__, comm, arguments, options);
}

unisono_status unisono_receive_from(unisono_comm* comm, void* data, size_t count, unisono_type type, int peer, int tag,
                                    int* source, size_t* received, const unisono_options* options) {
  return submit_receive(__func__, comm, receive_of(data, count, type, peer, tag), {peer, count, source, received},
                        options);
}
