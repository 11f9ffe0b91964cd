#include "cuda.h"
#include "mpi/call.h"

namespace unisono::dropin {
namespace {

const void* source(const void* in, const void* out) { return in == MPI_IN_PLACE ? out : in; }

template <auto Ours, auto Blocking, auto Nonblocking>
void reduce_everywhere(Call& call, const void* in, void* out, int count, MPI_Datatype type, MPI_Op op) {
  const std::optional<Reduction> reduction = reduction_for(type, op);
  if (call.is_ours() && reduction && count >= 0)
    return call.run(Ours, source(in, out), out, size_t(count), reduction->type, reduction->op);
  call.pass_down(Blocking, Nonblocking, call.on_host(true, Use::read, in, type, count),
                 call.on_host(out != nullptr, Use::both, out, type, count), count, type, op);
}

void reduce(Call& call, const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, int root) {
  const std::optional<Reduction> reduction = reduction_for(type, op);
  if (call.is_ours() && reduction && count >= 0) {
    return call.run(unisono_reduce, source(in, out), out, size_t(count), reduction->type, reduction->op, root);
  }
  call.pass_down(PMPI_Reduce, PMPI_Ireduce, call.on_host(call.is_member(root), Use::read, in, type, count),
                 call.on_host(call.is_root(root), Use::both, out, type, count), count, type, op, root);
}

// In place, Unisono leaves the result in this rank's block, and MPI wants it at the front.
void* scattered_output(Call& call, const void* in, void* out, size_t start, size_t count, unisono_type type) {
  if (in != MPI_IN_PLACE) return out;
  std::byte* const own = static_cast<std::byte*>(out) + start * unisono_type_size(type);
  call.afterwards([=] {
    std::vector<std::byte> detour(count > start && start != 0 ? count * unisono_type_size(type) : 0);
    cuda::copy(detour.data(), own, detour.size());
    if (start != 0) cuda::copy(out, detour.empty() ? own : detour.data(), count * unisono_type_size(type));
  });
  return own;
}

void reduce_scatter_block(Call& call, const void* in, void* out, int count, MPI_Datatype type, MPI_Op op) {
  const std::optional<Reduction> reduction = reduction_for(type, op);
  const int ranks = call.peers.size;
  if (call.is_ours() && reduction && count >= 0) {
    void* const own = scattered_output(call, in, out, size_t(call.peers.rank) * count, count, reduction->type);
    return call.run(unisono_reduce_scatter, source(in, out), own, size_t(count), reduction->type, reduction->op);
  }
  call.pass_down(PMPI_Reduce_scatter_block, PMPI_Ireduce_scatter_block,
                 call.on_host(true, Use::read, in, type, count, ranks),
                 call.on_host(true, Use::both, out, type, count, in == MPI_IN_PLACE ? ranks : 1), count, type, op);
}

void reduce_scatter(Call& call, const void* in, void* out, const int* counts, MPI_Datatype type, MPI_Op op) {
  const std::optional<Reduction> reduction = reduction_for(type, op);
  const int rank = call.peers.rank;
  const int ranks = call.peers.size;
  const TypedBuffer checked(nullptr, MPI_BYTE, counts, nullptr, ranks);
  if (call.is_ours() && reduction) {
    const std::vector<size_t> lengths(counts, counts + ranks);
    void* const own = scattered_output(call, in, out, checked.offset(rank), lengths[rank], reduction->type);
    return call.run(unisono_reduce_scatterv, source(in, out), lengths.data(), nullptr, own, reduction->type,
                    reduction->op);
  }
  void* const output = in == MPI_IN_PLACE ? call.on_host(true, Use::both, out, type, counts, nullptr, ranks)
                                          : call.on_host(true, Use::both, out, type, counts[rank]);
  call.pass_down(PMPI_Reduce_scatter, PMPI_Ireduce_scatter,
                 call.on_host(true, Use::read, in, type, counts, nullptr, ranks), output, counts, type, op);
}

constexpr auto kAllReduce = reduce_everywhere<unisono_all_reduce, PMPI_Allreduce, PMPI_Iallreduce>;
constexpr auto kScan = reduce_everywhere<unisono_scan, PMPI_Scan, PMPI_Iscan>;
constexpr auto kExscan = reduce_everywhere<unisono_exscan, PMPI_Exscan, PMPI_Iexscan>;

}  // namespace
}  // namespace unisono::dropin

using namespace unisono::dropin;

MPI_COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, kAllReduce,
               (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op), (in, out, count, type, op))
MPI_COLLECTIVE(MPI_Scan, MPI_Iscan, kScan, (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op),
               (in, out, count, type, op))
MPI_COLLECTIVE(MPI_Exscan, MPI_Iexscan, kExscan, (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op),
               (in, out, count, type, op))
MPI_COLLECTIVE(MPI_Reduce, MPI_Ireduce, reduce,
               (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, int root),
               (in, out, count, type, op, root))
MPI_COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, reduce_scatter_block,
               (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op), (in, out, count, type, op))
MPI_COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, reduce_scatter,
               (const void* in, void* out, const int* counts, MPI_Datatype type, MPI_Op op),
               (in, out, counts, type, op))

int MPI_Reduce_local(const void* left, void* right, int count, MPI_Datatype type, MPI_Op op) {
  MPI_Request no_set_up = MPI_REQUEST_NULL;
  return intercept(MPI_COMM_SELF, &no_set_up, [&](Call& call) {
    const std::optional<Reduction> reduction = reduction_for(type, op);
    if (reduction && count >= 0)
      return unisono::check(unisono_reduce_local(left, right, count, reduction->type, reduction->op, nullptr));
    require(PMPI_Reduce_local(call.on_host(true, Use::read, left, type, count),
                              call.on_host(true, Use::both, right, type, count), count, type, op));
    call.finish();
  });
}
