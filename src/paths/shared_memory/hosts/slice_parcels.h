#pragma once

#include "paths/shared_memory/hosts/parcels.h"

namespace unisono::impl {

// For a broadcast, and for a reduction in which each host is a subtree of the reduction order. A host then has one
// block to give: the root's, or the partial result of its ranks. Each agent makes and sends a slice of that.
class SliceParcels final : public Parcels {
 public:
  explicit SliceParcels(const Trip& trip) : trip_(trip), lockstep_(trip.local.lockstep) {}

  void fill_outbox() override;
  std::span<const std::byte> pack(int other_host, int share, std::byte* room, std::vector<std::byte>& spare) override;
  [[nodiscard]] std::optional<size_t> bytes_from(int other_host, int share) const override;
  Delivery deliver() override;

 private:
  // Behind the slice that arrives, an agent posts the one that it has made.
  static constexpr size_t kOwnSlice = kLongestParcel / 2;

  [[nodiscard]] bool reduces() const { return info(trip_.call->collective).reduces; }
  // The one whose agents' own slices this host reads.
  [[nodiscard]] int first_other_host() const { return trip_.host == 0 ? 1 : 0; }
  [[nodiscard]] Span elements_of(int share) const;
  [[nodiscard]] size_t slice_bytes(int share) const;
  [[nodiscard]] const std::byte* slice_of(int host, int share) const;
  void make_slice(int share, std::byte* slice);

  const Trip& trip_;
  Lockstep& lockstep_;
  std::vector<const std::byte*> sources_;
};

}  // namespace unisono::impl
