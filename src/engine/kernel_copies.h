#pragma once

#include "cpu/caches.h"
#include "membership/membership.h"

namespace unisono::impl {

// Copies between this process and another rank's on the host, made by the kernel in one go. The system may forbid them,
// or refuse some memory, such as a device's; so each can fail, and its user then takes another way. No process is
// opened to others for this.
class KernelCopies {
 public:
  KernelCopies(const Membership& membership, Usage usage) : membership_(membership), usage_(usage) {}

  [[nodiscard]] bool are_allowed() const { return usage_ != Usage::off; }
  // Whether one of them takes less time than our two.
  [[nodiscard]] bool are_quick() const {
    return usage_ == Usage::force || (are_allowed() && cache_habits().kernel_copies_gain);
  }

  // What others need in order to recognise this process.
  static uintptr_t key() { return uintptr_t(&process_identity()); }

  [[nodiscard]] bool is_refused(int rank) const { return access_of(rank) == Access::refused; }
  // With that rank's key, before any copy.
  bool reaches(int rank, uintptr_t key);

  // Both throw once the communicator has failed, since that rank may then have its buffer back. A write needs a Loan.
  [[nodiscard]] bool read(int rank, uintptr_t address, std::span<std::byte> to) const;
  [[nodiscard]] bool write(int rank, uintptr_t address, std::span<const std::byte> from) const;

 private:
  enum class Access : uint8_t { unknown, granted, refused };

  [[nodiscard]] Access access_of(int rank) const { return access_.empty() ? Access::unknown : access_[rank]; }
  [[nodiscard]] bool lives(int rank) const {
    return !membership_.local.is_dead(membership_.roster.local_rank_of(rank));
  }

  const Membership& membership_;
  Usage usage_;
  std::vector<Access> access_;
};

}  // namespace unisono::impl
