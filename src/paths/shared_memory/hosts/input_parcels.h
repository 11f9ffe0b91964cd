#pragma once

#include "paths/shared_memory/hosts/parcels.h"

namespace unisono::impl {

// A parcel holds what the other host needs of each rank's input. Several agents divide the senders among them.
class InputParcels final : public Parcels {
 public:
  explicit InputParcels(const Trip& trip) : trip_(trip), lockstep_(trip.local.lockstep), hosts_(trip.hosts) {}

  void fill_outbox() override;
  std::span<const std::byte> pack(int other_host, int share, std::byte* room, std::vector<std::byte>& spare) override;
  [[nodiscard]] std::optional<size_t> bytes_from(int other_host, int share) const override;
  void keep_local_inputs() override;
  Delivery deliver() override;

 private:
  [[nodiscard]] size_t bytes_between(int sender, int receiver) const;
  [[nodiscard]] size_t bytes_for_host(int sender, int host) const;
  [[nodiscard]] const std::byte* posted_for(int local_sender, int receiver) const;
  void find_remote_inputs();

  const Trip& trip_;
  Lockstep& lockstep_;
  const Domains& hosts_;
  bool deals_ = false;          // The input has a block for each rank.
  std::vector<size_t> starts_;  // Of those blocks as they are posted, without gaps, and their end.
  std::vector<std::byte> kept_;
  std::vector<const std::byte*> sources_;
  BlockMap blocks_;
};

}  // namespace unisono::impl
