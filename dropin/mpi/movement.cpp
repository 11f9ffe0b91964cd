// The collectives that only move data. MPIs let a receiver's count exceed the sender's, though the standard does not.
// Unisono allows for that where only the sender knows, and the functions here where this rank can see it.

#include "mpi/intercept.h"

namespace unisono::dropin {
namespace {

constexpr unisono_type kByte = UNISONO_UINT8;

size_t fitting(size_t sent, size_t room) {
  if (sent > room) throw MpiError(MPI_ERR_TRUNCATE);
  return sent;
}

Bytes own_block(const Call& call, const Bytes& whole) {
  const int rank = call.peers.rank;
  if (whole.counts.empty()) return {whole.data + rank * whole.block, whole.block};
  return {whole.data + whole.offsets[rank], whole.counts[rank]};
}

// In place there is none.
std::optional<Bytes> unless_in_place(Call& call, const void* address, MPI_Datatype type, MPI_Count count, Use use,
                                     int blocks = 1) {
  return address != MPI_IN_PLACE ? std::optional(call.bytes_of({address, type, count, blocks}, use)) : std::nullopt;
}

// Where to receive a block of `sent` bytes from each rank.
Bytes room_for(Call& call, const TypedBuffer& out, size_t sent) {
  if (fitting(sent, out.block_bytes(0)) == out.block_bytes(0)) return call.bytes_of(out, Use::written);
  const Bytes room = call.bytes_of(out, Use::both);
  std::byte* const arrived = call.scratch(sent * out.blocks());
  call.afterwards([=, blocks = size_t(out.blocks())] {
    for (size_t block = 0; block < blocks; ++block)
      cuda::copy(room.data + block * room.block, arrived + block * sent, sent);
  });
  return {arrived, sent};
}

void broadcast(void*& data, MPI_Count count, MPI_Datatype type, int root, Call& call) {
  const bool is_root = call.is_root(root);
  if (!call.is_ours()) return call.stage(root != MPI_PROC_NULL, is_root ? Use::read : Use::both, data, type, count);
  constexpr size_t kLongestThatMayBeCutShort = 4096;
  const TypedBuffer buffer(data, type, count);
  const Use as_receiver = buffer.block_bytes(0) <= kLongestThatMayBeCutShort ? Use::both : Use::written;
  const Bytes bytes = call.bytes_of(buffer, is_root ? Use::read : as_receiver);
  call.run(unisono_broadcast, bytes.data, bytes.block, kByte, root);
}

void barrier(Call& call) {
  if (call.is_ours()) call.run(unisono_barrier);
}

void all_gather(const void*& in, MPI_Count in_count, MPI_Datatype in_type, void*& out, MPI_Count out_count,
                MPI_Datatype out_type, Call& call) {
  if (!call.is_ours()) {
    call.stage(true, Use::read, in, in_type, in_count);
    return call.stage(true, Use::both, out, out_type, out_count, call.blocks());
  }
  const TypedBuffer output(out, out_type, out_count, call.blocks());
  const std::optional<Bytes> own = unless_in_place(call, in, in_type, in_count, Use::read);
  const Bytes whole = own ? room_for(call, output, own->block) : call.bytes_of(output, Use::both);
  call.run(unisono_all_gather, own.value_or(own_block(call, whole)).data, whole.data, whole.block, kByte);
}

void all_gatherv(const void*& in, MPI_Count in_count, MPI_Datatype in_type, void*& out, Integers counts,
                 Integers places, MPI_Datatype out_type, Call& call) {
  if (!call.is_ours()) {
    call.stage(true, Use::read, in, in_type, in_count);
    return call.stage(true, Use::both, out, out_type, counts, places, call.blocks());
  }
  const TypedBuffer output(out, out_type, counts, places, call.blocks());
  const std::optional<Bytes> given = unless_in_place(call, in, in_type, in_count, Use::read);
  const size_t room = output.block_bytes(call.peers.rank);
  const bool fills = given && fitting(given->block, room) == room;
  const Bytes whole = call.bytes_of(output, fills ? Use::written : Use::both);
  const Bytes own = own_block(call, whole);
  // The rest of a block then comes from its owner's output, as in an MPI's ring.
  if (given && !fills) call.before([own, from = *given] { cuda::copy(own.data, from.data, from.block); });
  call.run(unisono_all_gatherv, fills ? given->data : own.data, whole.data, whole.counts.data(), whole.offsets.data(),
           kByte);
}

void gather(const void*& in, MPI_Count in_count, MPI_Datatype in_type, void*& out, MPI_Count out_count,
            MPI_Datatype out_type, int root, Call& call) {
  const bool is_root = call.is_root(root);
  if (!call.is_ours()) {
    call.stage(call.is_member(root), Use::read, in, in_type, in_count);
    return call.stage(is_root, Use::both, out, out_type, out_count, call.blocks());
  }
  const std::optional<Bytes> given = unless_in_place(call, in, in_type, in_count, Use::read);
  if (!given && !is_root) throw BadArgument();
  Bytes whole;
  if (is_root) {
    const TypedBuffer output(out, out_type, out_count, call.blocks());
    whole = given ? room_for(call, output, given->block) : call.bytes_of(output, Use::both);
  }
  const Bytes own = given ? *given : own_block(call, whole);
  call.run(unisono_gather, own.data, whole.data, own.block, kByte, root);
}

void gatherv(const void*& in, MPI_Count in_count, MPI_Datatype in_type, void*& out, Integers counts, Integers places,
             MPI_Datatype out_type, int root, Call& call) {
  const bool is_root = call.is_root(root);
  if (!call.is_ours()) {
    call.stage(call.is_member(root), Use::read, in, in_type, in_count);
    return call.stage(is_root, Use::both, out, out_type, counts, places, call.blocks());
  }
  const std::optional<Bytes> given = unless_in_place(call, in, in_type, in_count, Use::read);
  if (!given && !is_root) throw BadArgument();
  const Bytes whole = is_root ? call.bytes_of({out, out_type, counts, places, call.blocks()}, Use::both) : Bytes{};
  const Bytes own = given ? *given : own_block(call, whole);
  if (is_root) whole.counts[root] = fitting(own.block, whole.counts[root]);
  call.run(unisono_gatherv, own.data, own.block, whole.data, whole.counts.data(), whole.offsets.data(), kByte, root);
}

// `whole` is the root's input.
Bytes scattered_block(Call& call, const Bytes& whole, void* out, MPI_Count count, MPI_Datatype type, bool is_root) {
  const std::optional<Bytes> given = unless_in_place(call, out, type, count, Use::both);
  if (!is_root) return given ? *given : throw BadArgument();
  const Bytes own = own_block(call, whole);
  return given ? Bytes{given->data, fitting(own.block, given->block)} : own;
}

void scatter(const void*& in, MPI_Count in_count, MPI_Datatype in_type, void*& out, MPI_Count out_count,
             MPI_Datatype out_type, int root, Call& call) {
  // Beyond this, MPIs scatter down a tree too, in which the counts must be right.
  constexpr int kMostRanksThatMayGetLess = 64;
  const bool is_root = call.is_root(root);
  if (!call.is_ours()) {
    call.stage(is_root, Use::read, in, in_type, in_count, call.blocks());
    return call.stage(call.is_member(root), Use::both, out, out_type, out_count);
  }
  const Bytes whole = is_root ? call.bytes_of({in, in_type, in_count, call.blocks()}, Use::read) : Bytes{};
  const Bytes own = scattered_block(call, whole, out, out_count, out_type, is_root);
  if (call.blocks() > kMostRanksThatMayGetLess)
    return call.run(unisono_scatter, whole.data, own.data, own.block, kByte, root);
  const std::span counts = is_root ? call.array(call.blocks()) : std::span<size_t>();
  std::ranges::fill(counts, whole.block);
  call.run(unisono_scatterv, whole.data, counts.data(), nullptr, own.data, own.block, kByte, root);
}

void scatterv(const void*& in, Integers counts, Integers places, MPI_Datatype in_type, void*& out, MPI_Count out_count,
              MPI_Datatype out_type, int root, Call& call) {
  const bool is_root = call.is_root(root);
  if (!call.is_ours()) {
    call.stage(is_root, Use::read, in, in_type, counts, places, call.blocks());
    return call.stage(call.is_member(root), Use::both, out, out_type, out_count);
  }
  const Bytes whole = is_root ? call.bytes_of({in, in_type, counts, places, call.blocks()}, Use::read) : Bytes{};
  const Bytes own = scattered_block(call, whole, out, out_count, out_type, is_root);
  call.run(unisono_scatterv, whole.data, whole.counts.data(), whole.offsets.data(), own.data, own.block, kByte, root);
}

void all_to_all(const void*& in, MPI_Count in_count, MPI_Datatype in_type, void*& out, MPI_Count out_count,
                MPI_Datatype out_type, Call& call) {
  if (!call.is_ours()) {
    call.stage(true, Use::read, in, in_type, in_count, call.blocks());
    return call.stage(true, Use::both, out, out_type, out_count, call.blocks());
  }
  const TypedBuffer output(out, out_type, out_count, call.blocks());
  const std::optional<Bytes> from = unless_in_place(call, in, in_type, in_count, Use::read, call.blocks());
  const Bytes to = from ? room_for(call, output, from->block) : call.bytes_of(output, Use::both);
  call.run(unisono_all_to_all, from.value_or(to).data, to.data, to.block, kByte);
}

void all_to_allv(const void*& in, Integers in_counts, Integers in_places, MPI_Datatype in_type, void*& out,
                 Integers out_counts, Integers out_places, MPI_Datatype out_type, Call& call) {
  if (!call.is_ours()) {
    call.stage(true, Use::read, in, in_type, in_counts, in_places, call.blocks());
    return call.stage(true, Use::both, out, out_type, out_counts, out_places, call.blocks());
  }
  const int rank = call.peers.rank;
  const Bytes to = call.bytes_of({out, out_type, out_counts, out_places, call.blocks()}, Use::both);
  const Bytes from =
      in == MPI_IN_PLACE ? to : call.bytes_of({in, in_type, in_counts, in_places, call.blocks()}, Use::read);
  to.counts[rank] = fitting(from.counts[rank], to.counts[rank]);
  call.run(unisono_all_to_allv, from.data, from.counts.data(), from.offsets.data(), to.data, to.counts.data(),
           to.offsets.data(), kByte);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_FOREIGN(name, parameters, arguments)          \
  int entry::name parameters {                               \
    count_call(Function::name, Verdict::no_such_collective); \
    return call_if_there(underneath.name, LIST arguments);   \
  }
// NOLINTEND(bugprone-macro-parentheses)

FOREIGN_COLLECTIVES(ALL_FORMS, DEFINE_FOREIGN)
BARRIERS(DEFINE_FORMS, 0)
MOVEMENTS(DEFINE_FORMS, 0, , int, int)
MOVEMENTS(DEFINE_FORMS, 0, _c, MPI_Count, MPI_Aint)

}  // namespace unisono::dropin
