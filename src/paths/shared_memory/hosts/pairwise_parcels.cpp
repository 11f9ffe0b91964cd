#include "paths/shared_memory/hosts/pairwise_parcels.h"

#include "engine/executor.h"
#include "paths/shared_memory/lengths.h"

namespace unisono::impl {
namespace {

using Offset = uint32_t;

// Segments are not aligned.
Offset read_offset(const std::byte* offsets, size_t index) {
  Offset offset = 0;
  std::memcpy(&offset, offsets + index * sizeof offset, sizeof offset);
  return offset;
}

void write_offset(std::byte* offsets, size_t index, size_t value) {
  const auto offset = Offset(value);
  std::memcpy(offsets + index * sizeof offset, &offset, sizeof offset);
}

}  // namespace

void PairwiseParcels::Summary::add(const std::byte* other) {
  const Summary& theirs = *reinterpret_cast<const Summary*>(other);
  balance += theirs.balance;
  ranks_with_too_much += theirs.ranks_with_too_much;
  bytes_between_hosts += theirs.bytes_between_hosts;
}

size_t PairwiseParcels::bytes_for(int receiver) const {
  return trip_.sends(trip_.rank) && trip_.receives(receiver) ? in_[receiver].bytes : 0;
}

PairwiseParcels::Summary PairwiseParcels::summarize() const {
  const size_t most_for_host = most_pairwise_bytes_for_host(trip_.call->collective, topology_);
  Summary summary;
  for (int host = 0; host < hosts_.count(); ++host) {
    size_t bytes = 0;
    for (const int other : hosts_.ranks_of(host)) {
      bytes += bytes_for(other);
      summary.balance += bytes_for(other) * weight_of(trip_.rank, other);
      if (trip_.sends(other) && trip_.receives(trip_.rank))
        summary.balance -= out_[other].bytes * weight_of(other, trip_.rank);
    }
    summary.ranks_with_too_much |= uint64_t{bytes > most_for_host};
    if (host != trip_.host) summary.bytes_between_hosts += bytes;
  }
  return summary;
}

// A post is the summary, where each segment begins and where the last ends, and the segments.
void PairwiseParcels::fill_outbox() {
  const Call& call = *trip_.call;
  in_.describe(call, info(call.collective).in, call.in_blocks, hosts_.size());
  out_.describe(call, info(call.collective).out, call.out_blocks, hosts_.size());
  std::byte* const post = lockstep_.outbox(Lockstep::kAreaBytes);
  const Summary own = summarize();
  std::memcpy(post, &own, sizeof own);
  if (own.ranks_with_too_much != 0 || !trip_.sends(trip_.rank)) return;
  size_t begin = sizeof own + (hosts_.count() + 1) * sizeof(Offset);
  for (int host = 0; host < hosts_.count(); ++host) {
    write_offset(post + sizeof own, host, begin);
    if (!trip_.host_receives(host)) continue;
    const std::vector<int>& there = hosts_.ranks_of(host);
    size_t end = there.size() * sizeof(Offset);
    for (size_t place = 0; place < there.size(); ++place) {
      const size_t bytes = bytes_for(there[place]);
      if (bytes != 0) copy_plain(post + begin + end, call.in + in_[there[place]].offset, bytes);
      write_offset(post + begin, place, end += bytes);
    }
    begin += end;
  }
  write_offset(post + sizeof own, hosts_.count(), begin);
}

// These three are for the time between a call's two posts.
const std::byte* PairwiseParcels::post_of(int local_rank) const {
  return lockstep_.inbox(local_rank, Lockstep::kAreaBytes);
}

std::span<const std::byte> PairwiseParcels::segment_of(int local_sender, int host) const {
  const std::byte* const post = post_of(local_sender);
  return {post + read_offset(post + sizeof(Summary), host), post + read_offset(post + sizeof(Summary), host + 1)};
}

PairwiseParcels::Summary PairwiseParcels::summary_of_host() const {
  Summary summary;
  for (int from = 0; from < lockstep_.size(); ++from) summary.add(post_of(from));
  return summary;
}

std::span<const std::byte> PairwiseParcels::pack(int other_host, int share, std::byte* /*room*/,
                                                 std::vector<std::byte>& spare) {
  const auto append = [&](std::span<const std::byte> bytes) { spare.insert(spare.end(), bytes.begin(), bytes.end()); };
  const Summary summary = summary_of_host();
  append(std::as_bytes(std::span(&summary, 1)));
  for (int from = share; from < lockstep_.size() && summary.ranks_with_too_much == 0; from += trip_.shares) {
    if (trip_.sends(trip_.neighbours()[from])) append(segment_of(from, other_host));
  }
  return spare;
}

std::span<const std::byte> PairwiseParcels::own_block_in(const std::byte* segment) const {
  const size_t place = lockstep_.rank();
  return {segment + (place != 0 ? read_offset(segment, place - 1) : lockstep_.size() * sizeof(Offset)),
          segment + read_offset(segment, place)};
}

void PairwiseParcels::keep_local_inputs() {
  summary_ = summary_of_host();
  if (summary_.ranks_with_too_much != 0 || !trip_.receives(trip_.rank)) return;
  blocks_.assign(hosts_.size(), {});
  size_t total = 0;
  for (int from = 0; from < lockstep_.size(); ++from) {
    if (const int sender = trip_.neighbours()[from]; trip_.sends(sender))
      total += (blocks_[sender] = own_block_in(segment_of(from, trip_.host).data())).size();
  }
  std::byte* kept = aligned_room(kept_, total);
  for (const int sender : trip_.neighbours()) {
    std::span<const std::byte>& block = blocks_[sender];
    if (block.empty()) continue;
    copy_plain(kept, block.data(), block.size());
    block = {std::exchange(kept, kept + block.size()), block.size()};
  }
}

void PairwiseParcels::find_remote_blocks(int other_host) {
  const std::vector<int>& there = hosts_.ranks_of(other_host);
  for (int share = 0; share < trip_.shares; ++share) {
    const std::byte* segment = trip_.parcel_from(other_host, share) + sizeof(Summary);
    for (size_t place = share; place < there.size(); place += trip_.shares) {
      if (!trip_.sends(there[place])) continue;
      blocks_[there[place]] = own_block_in(segment);
      segment += read_offset(segment, lockstep_.size() - 1);
    }
  }
}

void PairwiseParcels::compare_lengths() const {
  const Call& call = *trip_.call;
  for (int sender = 0; sender < hosts_.size(); ++sender) {
    const size_t sent = blocks_[sender].size();
    const size_t room = out_[sender].bytes;
    if (trip_.sends(sender) && (call.signature.accepts_shorter() ? sent > room : sent != room)) {
      throw length_mismatch(trip_.local.membership, call, sender, sent / call.element_size(),
                            room / call.element_size());
    }
  }
}

Parcels::Delivery PairwiseParcels::deliver() {
  const Call& call = *trip_.call;
  for (int host = 0; host < hosts_.count(); ++host) {
    if (host != trip_.host) summary_.add(trip_.parcel_from(host, 0));
  }
  last_bytes_between_hosts_[size_t(call.collective)] = summary_.bytes_between_hosts;
  if (summary_.ranks_with_too_much != 0) return Delivery::too_long;
  const bool receives = trip_.receives(trip_.rank);
  for (int host = 0; host < hosts_.count() && receives; ++host) {
    if (host != trip_.host) find_remote_blocks(host);
  }
  if (receives) compare_lengths();
  if (summary_.balance != 0 && !call.signature.accepts_shorter()) return Delivery::lengths_differ;
  for (int sender = 0; sender < hosts_.size() && receives; ++sender) {
    const std::span block = blocks_[sender];
    if (block.empty()) continue;
    std::byte* const place = call.out + out_[sender].offset;
    // A block that stays where it is may be in read-only memory.
    const bool stays = sender == trip_.rank && place == call.in + in_[sender].offset;
    if (!stays) copy_plain(place, block.data(), block.size());
  }
  return Delivery::done;
}

}  // namespace unisono::impl
