#pragma once

#include "paths/shared_memory/hosts/parcels.h"

namespace unisono::impl {

// For the calls in which only the two ends of a block know its length, which therefore travels with it. A sender posts
// a segment for each host: where its blocks for that one's ranks end, and the blocks. A parcel is a summary of its
// host, and its senders' segments. Several agents divide the senders among them.
class PairwiseParcels final : public Parcels {
 public:
  PairwiseParcels(const Trip& trip, const Topology& topology)
      : trip_(trip), lockstep_(trip.local.lockstep), hosts_(trip.hosts), topology_(topology) {}

  [[nodiscard]] int agents() const {
    const Collective collective = trip_.call->collective;
    return agents_for_pairwise(collective, last_bytes_between_hosts_[size_t(collective)], topology_);
  }

  void fill_outbox() override;
  std::span<const std::byte> pack(int other_host, int share, std::byte* room, std::vector<std::byte>& spare) override;
  [[nodiscard]] std::optional<size_t> bytes_from(int /*other_host*/, int /*share*/) const override { return {}; }
  void keep_local_inputs() override;
  Delivery deliver() override;

 private:
  // Those of all ranks add up to the call's.
  struct Summary {
    void add(const std::byte* other);

    uint64_t balance = 0;  // See lengths.h.
    uint64_t ranks_with_too_much = 0;
    uint64_t bytes_between_hosts = 0;
  };

  [[nodiscard]] size_t bytes_for(int receiver) const;
  [[nodiscard]] Summary summarize() const;
  [[nodiscard]] Summary summary_of_host() const;
  [[nodiscard]] const std::byte* post_of(int local_rank) const;
  [[nodiscard]] std::span<const std::byte> segment_of(int local_sender, int host) const;
  [[nodiscard]] std::span<const std::byte> own_block_in(const std::byte* segment) const;
  void find_remote_blocks(int other_host);
  void compare_lengths() const;

  const Trip& trip_;
  Lockstep& lockstep_;
  const Domains& hosts_;
  const Topology& topology_;
  BlockMap in_;
  BlockMap out_;
  Summary summary_;
  std::array<size_t, kCollectives.size()> last_bytes_between_hosts_{};  // The same on all ranks.
  std::vector<std::byte> kept_;
  std::vector<std::span<const std::byte>> blocks_;  // For this rank, by sender.
};

}  // namespace unisono::impl
