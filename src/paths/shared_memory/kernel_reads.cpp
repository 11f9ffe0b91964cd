#include "paths/shared_memory/algorithms.h"
#include "paths/shared_memory/lengths.h"

namespace unisono::impl {
namespace {

bool read_blocks(LocalCall& local) {
  const Call& call = *local.call;
  const Span own = local.in[local.rank];
  if (std::byte* const to = call.out + local.out[local.rank].offset; to != call.in + own.offset)
    copy_plain(to, call.in + own.offset, own.bytes);
  for (int nth = 1; nth < local.size; ++nth) {
    const int from = local.nth_other(nth);
    const Span block = local.out[from];
    const uintptr_t key = *reinterpret_cast<const uintptr_t*>(local.lockstep.inbox(from, sizeof key));
    if (!local.kernel.reaches(from, key) ||
        !local.kernel.read(from, local.lockstep.table(from)[local.rank].in, {call.out + block.offset, block.bytes}))
      return false;
  }
  return true;
}

}  // namespace

// The second post says that this rank has let go of the others' inputs, and whether it got all that it needs.
Outcome run_by_kernel_reads(LocalCall& local, size_t step) {
  if (step == 0) {
    new (local.lockstep.outbox(sizeof(uintptr_t))) uintptr_t(KernelCopies::key());
    post_block_table(local);
    return local.post();
  }
  if (step == 1) {
    *local.lockstep.outbox(1) = std::byte{read_blocks(local)};
    return local.post();
  }
  for (int rank = 0; rank < local.size; ++rank) {
    if (*local.lockstep.inbox(rank, 1) == std::byte{}) return Outcome::is_refused;
  }
  return Outcome::complete;
}

}  // namespace unisono::impl
