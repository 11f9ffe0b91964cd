#include "paths/shared_memory/hosts/slice_parcels.h"

namespace unisono::impl {

// In bytes of the input.
Span SliceParcels::elements_of(int share) const {
  const size_t bytes = trip_.call->block_bytes();
  return part_of(bytes, round_up(divide_up(bytes, trip_.shares), kCacheLine), share);
}

size_t SliceParcels::slice_bytes(int share) const {
  const size_t bytes = elements_of(share).bytes;
  return reduces() ? bytes / trip_.call->element_size() * partial_size(trip_.call->type) : bytes;
}

const std::byte* SliceParcels::slice_of(int host, int share) const {
  return host != trip_.host ? trip_.parcel_from(host, share) : trip_.parcel_from(first_other_host(), share) + kOwnSlice;
}

void SliceParcels::fill_outbox() {
  const size_t bytes = trip_.call->block_bytes();
  if (trip_.sends(trip_.rank)) copy_plain(lockstep_.outbox(bytes), trip_.call->in, bytes);
}

void SliceParcels::make_slice(int share, std::byte* slice) {
  const Call& call = *trip_.call;
  const Span own = elements_of(share);
  const auto posted_by = [&](int local_rank) { return lockstep_.inbox(local_rank, call.block_bytes()) + own.offset; };
  if (!reduces())
    return copy_plain(slice, posted_by(trip_.local.membership.roster.local_rank_of(call.root)), own.bytes);
  sources_.resize(lockstep_.size());
  for (int from = 0; from < lockstep_.size(); ++from) sources_[from] = posted_by(from);
  reduce({.type = call.type,
          .op = call.op,
          .sources = sources_,
          .targets = {&slice, 1},
          .count = own.bytes / call.element_size(),
          .partials = {.targets = true}});
}

std::span<const std::byte> SliceParcels::pack(int other_host, int share, std::byte* room,
                                              std::vector<std::byte>& /*spare*/) {
  if (!trip_.host_sends(trip_.host)) return {};
  const bool is_sent = trip_.host_receives(other_host);
  const bool is_kept = trip_.host_receives(trip_.host) && other_host == first_other_host();
  if (is_sent || is_kept) make_slice(share, room + kOwnSlice);
  return {room + kOwnSlice, is_sent ? slice_bytes(share) : 0};
}

std::optional<size_t> SliceParcels::bytes_from(int other_host, int share) const {
  return trip_.host_sends(other_host) && trip_.host_receives(trip_.host) ? slice_bytes(share) : 0;
}

Parcels::Delivery SliceParcels::deliver() {
  const Call& call = *trip_.call;
  if (reduces() ? !trip_.receives(trip_.rank) : trip_.rank == call.root) return Delivery::done;
  sources_.resize(trip_.hosts.count());
  for (int share = 0; share < trip_.shares; ++share) {
    const Span own = elements_of(share);
    std::byte* const out = call.out + own.offset;
    if (!reduces()) {
      copy_plain(out, slice_of(trip_.hosts.of(call.root), share), own.bytes);
      continue;
    }
    for (int host = 0; host < trip_.hosts.count(); ++host) sources_[host] = slice_of(host, share);
    reduce({.type = call.type,
            .op = call.op,
            .sources = sources_,
            .targets = {&out, 1},
            .count = own.bytes / call.element_size(),
            .divisor = trip_.hosts.size(),
            .partials = {.sources = true}});
  }
  return Delivery::done;
}

}  // namespace unisono::impl
