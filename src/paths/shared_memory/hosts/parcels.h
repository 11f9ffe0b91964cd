#pragma once

#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// A call of one trip between hosts, and who serves what in it.
struct Trip {
  // The rank of `of_host` that serves one share of the traffic with `other_host`, and where it posts what arrives.
  struct Agent {
    int local_rank;
    size_t offset;
  };

  [[nodiscard]] Agent agent(int of_host, int other_host, int share) const {
    const size_t duty = size_t(other_host - (other_host > of_host ? 1 : 0)) * shares + share;
    const size_t ranks = hosts.ranks_of(of_host).size();
    return {int(duty % ranks), duty / ranks * kLongestParcel};
  }
  // After the second post.
  [[nodiscard]] const std::byte* parcel_from(int other_host, int share) const {
    const Agent one = agent(host, other_host, share);
    return local.lockstep.inbox(one.local_rank, Lockstep::kAreaBytes) + one.offset;
  }

  [[nodiscard]] const std::vector<int>& neighbours() const { return hosts.ranks_of(host); }
  [[nodiscard]] bool has_one_sender() const { return impl::has_one_sender(info(call->collective)); }
  [[nodiscard]] bool has_one_receiver() const { return info(call->collective).root == Root::has_the_output; }
  [[nodiscard]] bool sends(int sender) const { return !has_one_sender() || sender == call->root; }
  [[nodiscard]] bool receives(int receiver) const { return !has_one_receiver() || receiver == call->root; }
  [[nodiscard]] bool host_sends(int one) const { return !has_one_sender() || hosts.of(call->root) == one; }
  [[nodiscard]] bool host_receives(int one) const { return !has_one_receiver() || hosts.of(call->root) == one; }

  LocalCall& local;
  const Domains& hosts;
  int rank;
  int host = hosts.of(rank);
  const Call* call = nullptr;
  int shares = 1;
};

// What a kind of call sends between hosts. Its functions come in this order.
class Parcels {
 public:
  enum class Delivery : uint8_t { done, lengths_differ, too_long };

  virtual ~Parcels() = default;

  virtual void fill_outbox() = 0;
  // For an agent, once all have posted. `room` is where it will post what arrives, and `spare` is empty.
  virtual std::span<const std::byte> pack(int other_host, int share, std::byte* room,
                                          std::vector<std::byte>& spare) = 0;
  // Nothing if only the sender knows.
  [[nodiscard]] virtual std::optional<size_t> bytes_from(int other_host, int share) const = 0;
  // Once this rank has posted again, the others may go on to their next call and overwrite their first posts.
  virtual void keep_local_inputs() {}
  // It writes the output only if it is done.
  virtual Delivery deliver() = 0;
};

}  // namespace unisono::impl
