#include "paths/shared_memory/hosts/input_parcels.h"

namespace unisono::impl {

size_t InputParcels::bytes_between(int sender, int receiver) const {
  const Call& call = *trip_.call;
  if (!trip_.sends(sender)) return 0;
  if (deals_) return starts_[receiver + 1] - starts_[receiver];
  const bool varies = call.collective == Collective::all_gatherv;
  return varies ? call.out_blocks.counts[sender] * call.element_size() : call.block_bytes();
}

size_t InputParcels::bytes_for_host(int sender, int host) const {
  if (!deals_) return trip_.host_receives(host) ? bytes_between(sender, 0) : 0;
  size_t bytes = 0;
  for (const int receiver : hosts_.ranks_of(host)) bytes += bytes_between(sender, receiver);
  return bytes;
}

// Between a call's two posts.
const std::byte* InputParcels::posted_for(int local_sender, int receiver) const {
  if (deals_) return lockstep_.inbox(local_sender, starts_.back()) + starts_[receiver];
  return lockstep_.inbox(local_sender, bytes_between(trip_.neighbours()[local_sender], receiver));
}

void InputParcels::fill_outbox() {
  const Call& call = *trip_.call;
  deals_ = info(call.collective).in == Extent::block_per_rank;
  if (!deals_) {
    const size_t bytes = bytes_between(trip_.rank, trip_.rank);
    return copy_plain(lockstep_.outbox(bytes), call.in, bytes);
  }
  blocks_.describe(call, Extent::block_per_rank, call.in_blocks, hosts_.size());
  starts_.resize(hosts_.size() + 1);
  for (int rank = 0; rank < hosts_.size(); ++rank) starts_[rank + 1] = starts_[rank] + blocks_[rank].bytes;
  std::byte* const outbox = lockstep_.outbox(starts_.back());
  for (int rank = 0; rank < hosts_.size() && trip_.sends(trip_.rank); ++rank)
    copy_plain(outbox + starts_[rank], call.in + blocks_[rank].offset, blocks_[rank].bytes);
}

std::span<const std::byte> InputParcels::pack(int other_host, int share, std::byte* /*room*/,
                                              std::vector<std::byte>& spare) {
  const std::vector<int>& here = trip_.neighbours();
  const std::vector<int>& there = hosts_.ranks_of(other_host);
  for (int sender = share; sender < std::ssize(here); sender += trip_.shares) {
    if (bytes_for_host(here[sender], other_host) == 0) continue;
    for (const int receiver : std::span(there).first(deals_ ? there.size() : 1)) {
      const std::byte* const block = posted_for(sender, receiver);
      spare.insert(spare.end(), block, block + bytes_between(here[sender], receiver));
    }
  }
  return spare;
}

std::optional<size_t> InputParcels::bytes_from(int other_host, int share) const {
  const std::vector<int>& there = hosts_.ranks_of(other_host);
  size_t bytes = 0;
  for (size_t sender = share; sender < there.size(); sender += trip_.shares)
    bytes += bytes_for_host(there[sender], trip_.host);
  return bytes;
}

void InputParcels::keep_local_inputs() {
  if (!trip_.receives(trip_.rank)) return;
  const std::vector<int>& here = trip_.neighbours();
  size_t total = 0;
  for (const int sender : here) total += bytes_between(sender, trip_.rank);
  std::byte* kept = aligned_room(kept_, total);
  sources_.resize(hosts_.size());
  for (int sender = 0; sender < std::ssize(here); ++sender) {
    const size_t bytes = bytes_between(here[sender], trip_.rank);
    copy_plain(kept, posted_for(sender, trip_.rank), bytes);
    sources_[here[sender]] = std::exchange(kept, kept + bytes);
  }
}

void InputParcels::find_remote_inputs() {
  size_t own_offset = 0;  // In each sender's part of a parcel.
  for (const int before : std::span(trip_.neighbours()).first(deals_ ? trip_.local.rank : 0))
    own_offset += starts_[before + 1] - starts_[before];
  for (int other_host = 0; other_host < hosts_.count(); ++other_host) {
    const std::vector<int>& there = hosts_.ranks_of(other_host);
    for (int share = 0; share < trip_.shares && other_host != trip_.host; ++share) {
      const std::byte* part = trip_.parcel_from(other_host, share);
      for (size_t sender = share; sender < there.size(); sender += trip_.shares) {
        sources_[there[sender]] = part + own_offset;
        part += bytes_for_host(there[sender], trip_.host);
      }
    }
  }
}

Parcels::Delivery InputParcels::deliver() {
  const Call& call = *trip_.call;
  const CollectiveInfo& collective = info(call.collective);
  if (call.out == nullptr) return Delivery::done;
  find_remote_inputs();
  if (collective.reduces) {
    const int own = call.collective == Collective::scan ? 1 : 0;
    const bool scans = own != 0 || call.collective == Collective::exscan;
    const auto sources = std::span(sources_).first(scans ? trip_.rank + own : sources_.size());
    if (call.count != 0) trip_.local.reducer.reduce(call, sources, {&call.out, 1}, call.block_bytes());
  } else if (collective.out == Extent::one_block) {
    const bool stays = trip_.rank == call.root && call.out == call.in + blocks_[call.root].offset;
    if (!stays) copy_plain(call.out, sources_[call.root], call.block_bytes());
  } else {
    blocks_.describe(call, collective.out, call.out_blocks, hosts_.size());
    for (int sender = 0; sender < hosts_.size(); ++sender)
      copy_plain(call.out + blocks_[sender].offset, sources_[sender], blocks_[sender].bytes);
  }
  return Delivery::done;
}

}  // namespace unisono::impl
