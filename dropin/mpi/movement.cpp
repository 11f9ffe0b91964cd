// The collectives that only move data.

#include "mpi/call.h"

namespace unisono::dropin {
namespace {

constexpr unisono_type kByte = UNISONO_UINT8;

Use use_of_output(const void* in) { return in == MPI_IN_PLACE ? Use::both : Use::written; }

// A buffer with one block. In place, that is this rank's block of `whole`.
Bytes single(Call& call, const void* address, int count, MPI_Datatype type, Use use, const Bytes& whole) {
  const int rank = call.peers.rank;
  const bool varied = !whole.counts.empty();
  Bytes own{whole.data, varied ? whole.counts[rank] : whole.block};
  if (address == MPI_IN_PLACE) {
    own.data += varied ? whole.offsets[rank] : rank * whole.block;
    return own;
  }
  const Bytes given = call.bytes_of({address, type, count}, use);
  if (whole.data == nullptr || given.block == own.block) return given;
  throw Error(UNISONO_INVALID_ARGUMENT, "unisono: this rank's own block has " + std::to_string(given.block) +
                                            " bytes in one buffer, and " + std::to_string(own.block) + " in the other");
}

void broadcast(Call& call, void* data, int count, MPI_Datatype type, int root) {
  const Use use = call.is_root(root) ? Use::read : Use::written;
  if (!call.is_ours()) {
    return call.pass_down(PMPI_Bcast, PMPI_Ibcast, call.on_host(root != MPI_PROC_NULL, use, data, type, count), count,
                          type, root);
  }
  const Bytes bytes = call.bytes_of({data, type, count}, use);
  call.run(unisono_broadcast, bytes.data, bytes.block, kByte, root);
}

void barrier(Call& call) { call.is_ours() ? call.run(unisono_barrier) : call.pass_down(PMPI_Barrier, PMPI_Ibarrier); }

void all_gather(Call& call, const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
                MPI_Datatype out_type) {
  if (!call.is_ours()) {
    return call.pass_down(PMPI_Allgather, PMPI_Iallgather, call.on_host(true, Use::read, in, in_type, in_count),
                          in_count, in_type, call.on_host(true, Use::both, out, out_type, out_count, call.blocks()),
                          out_count, out_type);
  }
  const Bytes whole = call.bytes_of({out, out_type, out_count, call.blocks()}, use_of_output(in));
  call.run(unisono_all_gather, single(call, in, in_count, in_type, Use::read, whole).data, whole.data, whole.block,
           kByte);
}

void all_gatherv(Call& call, const void* in, int in_count, MPI_Datatype in_type, void* out, const int* counts,
                 const int* places, MPI_Datatype out_type) {
  if (!call.is_ours()) {
    return call.pass_down(
        PMPI_Allgatherv, PMPI_Iallgatherv, call.on_host(true, Use::read, in, in_type, in_count), in_count, in_type,
        call.on_host(true, Use::both, out, out_type, counts, places, call.blocks()), counts, places, out_type);
  }
  const Bytes whole = call.bytes_of({out, out_type, counts, places, call.blocks()}, use_of_output(in), true);
  call.run(unisono_all_gatherv, single(call, in, in_count, in_type, Use::read, whole).data, whole.data,
           whole.counts.data(), whole.offsets.data(), kByte);
}

void gather(Call& call, const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
            MPI_Datatype out_type, int root) {
  if (!call.is_ours()) {
    return call.pass_down(PMPI_Gather, PMPI_Igather,
                          call.on_host(call.is_member(root), Use::read, in, in_type, in_count), in_count, in_type,
                          call.on_host(call.is_root(root), Use::both, out, out_type, out_count, call.blocks()),
                          out_count, out_type, root);
  }
  const Bytes whole =
      call.is_root(root) ? call.bytes_of({out, out_type, out_count, call.blocks()}, use_of_output(in)) : Bytes{};
  const Bytes own = single(call, in, in_count, in_type, Use::read, whole);
  call.run(unisono_gather, own.data, whole.data, own.block, kByte, root);
}

void gatherv(Call& call, const void* in, int in_count, MPI_Datatype in_type, void* out, const int* counts,
             const int* places, MPI_Datatype out_type, int root) {
  if (!call.is_ours()) {
    return call.pass_down(PMPI_Gatherv, PMPI_Igatherv,
                          call.on_host(call.is_member(root), Use::read, in, in_type, in_count), in_count, in_type,
                          call.on_host(call.is_root(root), Use::both, out, out_type, counts, places, call.blocks()),
                          counts, places, out_type, root);
  }
  const Bytes whole = call.is_root(root)
                          ? call.bytes_of({out, out_type, counts, places, call.blocks()}, use_of_output(in), true)
                          : Bytes{};
  const Bytes own = single(call, in, in_count, in_type, Use::read, whole);
  call.run(unisono_gatherv, own.data, own.block, whole.data, whole.counts.data(), whole.offsets.data(), kByte, root);
}

void scatter(Call& call, const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
             MPI_Datatype out_type, int root) {
  if (!call.is_ours()) {
    return call.pass_down(PMPI_Scatter, PMPI_Iscatter,
                          call.on_host(call.is_root(root), Use::read, in, in_type, in_count, call.blocks()), in_count,
                          in_type, call.on_host(call.is_member(root), Use::both, out, out_type, out_count), out_count,
                          out_type, root);
  }
  const Bytes whole = call.is_root(root) ? call.bytes_of({in, in_type, in_count, call.blocks()}, Use::read) : Bytes{};
  const Bytes own = single(call, out, out_count, out_type, Use::written, whole);
  call.run(unisono_scatter, whole.data, own.data, own.block, kByte, root);
}

void scatterv(Call& call, const void* in, const int* counts, const int* places, MPI_Datatype in_type, void* out,
              int out_count, MPI_Datatype out_type, int root) {
  if (!call.is_ours()) {
    return call.pass_down(
        PMPI_Scatterv, PMPI_Iscatterv,
        call.on_host(call.is_root(root), Use::read, in, in_type, counts, places, call.blocks()), counts, places,
        in_type, call.on_host(call.is_member(root), Use::both, out, out_type, out_count), out_count, out_type, root);
  }
  const Bytes whole =
      call.is_root(root) ? call.bytes_of({in, in_type, counts, places, call.blocks()}, Use::read, true) : Bytes{};
  const Bytes own = single(call, out, out_count, out_type, Use::written, whole);
  call.run(unisono_scatterv, whole.data, whole.counts.data(), whole.offsets.data(), own.data, own.block, kByte, root);
}

void all_to_all(Call& call, const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
                MPI_Datatype out_type) {
  if (!call.is_ours()) {
    return call.pass_down(PMPI_Alltoall, PMPI_Ialltoall,
                          call.on_host(true, Use::read, in, in_type, in_count, call.blocks()), in_count, in_type,
                          call.on_host(true, Use::both, out, out_type, out_count, call.blocks()), out_count, out_type);
  }
  const Bytes to = call.bytes_of({out, out_type, out_count, call.blocks()}, use_of_output(in));
  const Bytes from = in == MPI_IN_PLACE ? to : call.bytes_of({in, in_type, in_count, call.blocks()}, Use::read);
  if (from.block != to.block)
    throw Error(UNISONO_INVALID_ARGUMENT, "unisono: the blocks to send and to receive differ in length");
  call.run(unisono_all_to_all, from.data, to.data, to.block, kByte);
}

void all_to_allv(Call& call, const void* in, const int* in_counts, const int* in_places, MPI_Datatype in_type,
                 void* out, const int* out_counts, const int* out_places, MPI_Datatype out_type) {
  if (!call.is_ours()) {
    return call.pass_down(PMPI_Alltoallv, PMPI_Ialltoallv,
                          call.on_host(true, Use::read, in, in_type, in_counts, in_places, call.blocks()), in_counts,
                          in_places, in_type,
                          call.on_host(true, Use::both, out, out_type, out_counts, out_places, call.blocks()),
                          out_counts, out_places, out_type);
  }
  const Bytes to = call.bytes_of({out, out_type, out_counts, out_places, call.blocks()}, use_of_output(in), true);
  const Bytes from =
      in == MPI_IN_PLACE ? to : call.bytes_of({in, in_type, in_counts, in_places, call.blocks()}, Use::read, true);
  call.run(unisono_all_to_allv, from.data, from.counts.data(), from.offsets.data(), to.data, to.counts.data(),
           to.offsets.data(), kByte);
}

}  // namespace
}  // namespace unisono::dropin

using namespace unisono::dropin;

int MPI_Barrier(MPI_Comm comm) { return intercept(comm, nullptr, barrier); }
int MPI_Ibarrier(MPI_Comm comm, MPI_Request* request) { return intercept(comm, request, barrier); }

MPI_COLLECTIVE(MPI_Bcast, MPI_Ibcast, broadcast, (void* data, int count, MPI_Datatype type, int root),
               (data, count, type, root))
MPI_COLLECTIVE(MPI_Allgather, MPI_Iallgather, all_gather,
               (const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count, MPI_Datatype out_type),
               (in, in_count, in_type, out, out_count, out_type))
MPI_COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, all_gatherv,
               (const void* in, int in_count, MPI_Datatype in_type, void* out, const int* out_counts,
                const int* out_places, MPI_Datatype out_type),
               (in, in_count, in_type, out, out_counts, out_places, out_type))
MPI_COLLECTIVE(MPI_Gather, MPI_Igather, gather,
               (const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count, MPI_Datatype out_type,
                int root),
               (in, in_count, in_type, out, out_count, out_type, root))
MPI_COLLECTIVE(MPI_Gatherv, MPI_Igatherv, gatherv,
               (const void* in, int in_count, MPI_Datatype in_type, void* out, const int* out_counts,
                const int* out_places, MPI_Datatype out_type, int root),
               (in, in_count, in_type, out, out_counts, out_places, out_type, root))
MPI_COLLECTIVE(MPI_Scatter, MPI_Iscatter, scatter,
               (const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count, MPI_Datatype out_type,
                int root),
               (in, in_count, in_type, out, out_count, out_type, root))
MPI_COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, scatterv,
               (const void* in, const int* in_counts, const int* in_places, MPI_Datatype in_type, void* out,
                int out_count, MPI_Datatype out_type, int root),
               (in, in_counts, in_places, in_type, out, out_count, out_type, root))
MPI_COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, all_to_all,
               (const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count, MPI_Datatype out_type),
               (in, in_count, in_type, out, out_count, out_type))
MPI_COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, all_to_allv,
               (const void* in, const int* in_counts, const int* in_places, MPI_Datatype in_type, void* out,
                const int* out_counts, const int* out_places, MPI_Datatype out_type),
               (in, in_counts, in_places, in_type, out, out_counts, out_places, out_type))
