#include "mpi/call.h"

#include "capi/drop_ins.h"

namespace unisono::dropin {

std::byte* Call::scratch(size_t bytes) {
  if (occasion_.form == Form::blocking) return static_cast<std::byte*>(arena_.allocate(std::max<size_t>(bytes, 1)));
  return static_cast<std::byte*>(
      chores_.memory.emplace_back(operator new(bytes), [](void* memory) { operator delete(memory); }).get());
}

Bytes Call::lay_out(const TypedBuffer& buffer, Use use, bool packs) {
  Bytes bytes{buffer.at(0), buffer.block_bytes(0)};
  if (buffer.is_varied()) {
    const std::span arrays = array(2 * size_t(buffer.blocks()));
    bytes.counts = arrays.first(buffer.blocks());
    bytes.offsets = arrays.last(buffer.blocks());
    if (!packs) bytes.data = buffer.list_blocks(bytes.counts, bytes.offsets);
  }
  if (!packs) return bytes;

  for (size_t block = 0, end = 0; block < bytes.counts.size(); end += bytes.counts[block++]) {
    bytes.counts[block] = buffer.block_bytes(int(block));
    bytes.offsets[block] = end;
  }
  std::byte* const packed = bytes.data = scratch(buffer.packed_bytes());
  TypedBuffer kept = buffer;
  if (occasion_.form == Form::persistent || (occasion_.form == Form::nonblocking && use != Use::read)) kept.retain();
  if (use != Use::written) before([kept, packed] { kept.pack(packed); });
  if (use != Use::read) afterwards([kept, packed] { kept.unpack(packed); });
  return bytes;
}

void* Call::mirror_of(TypedBuffer buffer, Use use) {
  if (occasion_.form != Form::blocking) buffer.retain();
  const TypedBuffer mirror = buffer.mirror();
  before([buffer, mirror] { buffer.copy_to(mirror); });
  // Only the type map is written back, since another receive may have filled its gaps meanwhile.
  afterwards([buffer, mirror, use] {
    if (use == Use::read) return;
    if (buffer.is_dense() && !buffer.is_varied()) return mirror.copy_to(buffer);
    std::vector<std::byte> packed(buffer.packed_bytes());
    mirror.pack(packed.data());
    buffer.unpack(packed.data());
  });
  return mirror.at(0);
}

// What MPI lets pass and Unisono does not, such as blocks that overlap, is in the layout. Copies have none of it.
void Call::reject(unisono_status status) const {
  if (status == UNISONO_INVALID_ARGUMENT && !copies_) throw Again(Verdict::served, true);
  check(status);
}

// Set-up waits for all ranks, so it comes only once the arguments are known to be good.
const std::shared_ptr<Counterpart>& Call::find_counterpart() {
  // Each costs a set-up, which a program that starts them only once would never earn back.
  constexpr int kMostPersistentCalls = 32;
  peers.set_up(occasion_.comm);
  if (!peers.counterpart) throw Again(peers.verdict, false);
  if (occasion_.form != Form::persistent) return peers.counterpart;
  if (!peers.counterpart->serves_requests()) throw Again(Verdict::request_between_hosts, false);
  // Ranks may start persistent calls in different orders, so each has a communicator of its own.
  if (!peers.unused) {
    if (peers.persistent_calls == kMostPersistentCalls) throw Again(Verdict::many_persistent, false);
    ++peers.persistent_calls;
    peers.unused = Counterpart::set_up(occasion_.comm, true);
  }
  if (!peers.unused) throw Again(Verdict::set_up_failed, false);
  return peers.unused;
}

void Call::submit(Callback<unisono_comm*, const unisono_options*> collective) {
  const std::shared_ptr<Counterpart>& counterpart = find_counterpart();
  if (occasion_.form == Form::blocking) {
    accept(collective(counterpart->get(), nullptr));
    return chores_.run_afterwards();
  }
  const bool is_persistent = occasion_.form == Form::persistent;
  unisono_request* handle = nullptr;
  const unisono_options options{.size = sizeof options, .persistent = int{is_persistent}, .request = &handle};
  accept(collective(counterpart->for_requests(), &options));
  // A short call is often over already. MPI has a request for what is complete from the start, which costs nothing.
  if (unisono_private_was_over_at_once(handle) != 0) {
    unisono_request_destroy(handle);
    chores_.run_afterwards();
    return require(underneath.Irecv(nullptr, 0, MPI_BYTE, MPI_PROC_NULL, 0, occasion_.comm, occasion_.request));
  }
  Work work{.comm = occasion_.comm, .chores = std::move(chores_), .counterpart = counterpart};
  work.call.reset(handle);
  if (is_persistent) peers.unused = nullptr;
  *occasion_.request = is_persistent ? track_persistent(std::move(work)) : track(std::move(work));
}

void Call::follow_underneath() {
  if (chores_.afterwards.empty()) return;
  if (occasion_.form == Form::blocking) return chores_.run_afterwards();
  Work work{.comm = occasion_.comm, .chores = std::move(chores_), .handed_down = *occasion_.request};
  *occasion_.request = occasion_.form == Form::persistent ? track_persistent(std::move(work)) : track(std::move(work));
}

}  // namespace unisono::dropin
