#include "engine/kernel_copies.h"

namespace unisono::impl {

// In another pid namespace, the number is some other process's. After a death it may become so, hence lives().
bool KernelCopies::reaches(int rank, uintptr_t key) {
  if (access_of(rank) == Access::unknown) {
    const Member& owner = membership_.roster.member(rank);
    uint64_t identity = 0;
    const bool is_read = read_process(owner.pid, key, std::as_writable_bytes(std::span(&identity, 1)));
    access_.resize(membership_.roster.size());
    access_[rank] = is_read && identity == owner.process ? Access::granted : Access::refused;
  }
  return !is_refused(rank);
}

bool KernelCopies::read(int rank, uintptr_t address, std::span<std::byte> to) const {
  const bool is_read = read_process(membership_.roster.member(rank).pid, address, to) && lives(rank);
  membership_.failure.throw_if_set();
  return is_read;
}

// The kernel takes the target from shared memory, where a lender that fails can empty it. So a rank that is stopped
// just before the call, and continued long after, writes nothing. The target is set before the last look at the
// failure.
bool KernelCopies::write(int rank, uintptr_t address, std::span<const std::byte> from) const {
  RemoteRange& target = membership_.local.own().borrowed;
  target.address = address;
  target.bytes = from.size();
  membership_.failure.throw_if_set();
  return lives(rank) && write_process(membership_.roster.member(rank).pid, target, from);
}

}  // namespace unisono::impl
