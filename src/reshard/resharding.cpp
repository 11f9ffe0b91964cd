#include "reshard/resharding.h"

namespace unisono::impl {
namespace {

void require_host_memory(std::span<const unisono_shard> shards) {
  if (!cuda_is_loaded()) return;
  for (const unisono_shard& shard : shards) {
    if (is_gpu_memory(shard.data))
      fail(UNISONO_UNSUPPORTED, "a shard of {} is in GPU memory, but resharding takes only host memory",
           quote(shard.name));
  }
}

}  // namespace

Resharding::Resharding(Communicator& communicator, std::span<const unisono_shard> have,
                       std::span<const unisono_shard> want, Seconds timeout)
    : communicator_(communicator), scheduler_(communicator.scheduler()) {
  const std::vector<std::string> packed = CompositeCall(communicator, Collective::reshard, timeout).all_gather([&] {
    std::string own = pack_shards(have, want);
    require_host_memory(have);
    require_host_memory(want);
    return own;
  });
  identity_ = communicator.finished_calls();
  plan_ = plan_resharding(collect_tensors(packed), communicator.roster().host_of, {communicator.rank(), have, want});
}

// The maximum of complements is the complement of the minimum. Below the choice stands a rank that made it.
void Resharding::require_same_run(const CompositeCall& call, bool changes_only) const {
  const uint64_t own = (identity_ * 2 + (changes_only ? 1 : 0)) * kMostRanks + communicator_.rank();
  std::array<uint64_t, 2> extremes{own, ~own};
  auto* const bytes = reinterpret_cast<std::byte*>(extremes.data());
  call.run({Collective::all_reduce, bytes, bytes, extremes.size(), UNISONO_UINT64, UNISONO_MAX});
  if (extremes[0] / kMostRanks == ~extremes[1] / kMostRanks) return;
  const auto describe_run = [](uint64_t word) {
    return fmt::format("rank {}: the plan from call {}, {} changes_only", word % kMostRanks, word / kMostRanks / 2,
                       word / kMostRanks % 2 != 0 ? "with" : "without");
  };
  const Error error(UNISONO_MISMATCH, fmt::format("reshard_run() on {} differs between ranks\n  {}\n  {}",
                                                  communicator_.roster().quoted_name, describe_run(~extremes[1]),
                                                  describe_run(extremes[0])));
  communicator_.membership().failure.report(error);
  throw Error(error);
}

void Resharding::run(bool changes_only, Seconds timeout) {
  std::shared_ptr<Scheduler> open = scheduler_.lock();
  if (!open) fail(UNISONO_INVALID_ARGUMENT, "the plan's communicator has been destroyed");
  open->membership().throw_if_unusable();
  const CompositeCall call(communicator_, Collective::reshard_run,
                           timeout != 0s ? timeout : communicator_.settings().timeout);
  // Nothing has happened yet if there is no memory for this.
  std::unique_ptr<History> first = changes_only && !history_ ? std::make_unique<History>(plan_) : nullptr;
  std::vector<uint8_t> overwritten = changes_only && history_ ? history_->find_overwritten() : std::vector<uint8_t>();
  require_same_run(call, changes_only);
  if (first) history_ = std::move(first);
  if (!overwritten.empty()) {
    auto* const bits = reinterpret_cast<std::byte*>(overwritten.data());
    call.run({Collective::all_reduce, bits, bits, overwritten.size(), UNISONO_UINT8, UNISONO_BITWISE_OR});
  }
  const Scheduler::Attendance scheduler(std::move(open));
  Mover mover({call, scheduler, scratch_, history_.get(), overwritten});
  sent_bytes_ = mover.move(plan_.pieces);
  mover.move(plan_.repeats);
}

}  // namespace unisono::impl
