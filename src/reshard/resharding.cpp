#include "reshard/resharding.h"

namespace unisono::impl {
namespace {

bool has_any_on_gpu(const Tensors& tensors) {
  return std::ranges::any_of(tensors,
                             [](const auto& one) { return std::ranges::any_of(one.second.claims, &Claim::is_on_gpu); });
}

}  // namespace

Resharding::Resharding(Communicator& communicator, std::span<const unisono_shard> have,
                       std::span<const unisono_shard> want, const BlockingOptions& options)
    : communicator_(communicator), scheduler_(communicator.scheduler()) {
  const Roster& roster = communicator.roster();
  const CompositeCall call(communicator, Collective::reshard, options.timeout);
  Tensors tensors = collect_tensors(call.all_gather([&] {
    std::string own = pack_shards(have, want);
    gpu_.admit(roster, have, options.stream);
    gpu_.admit(roster, want, options.stream);
    return own;
  }));
  identity_ = communicator.finished_calls();
  const OwnShards own{roster.rank, have, want, gpu_.copier()};
  if (!has_any_on_gpu(tensors)) {
    plan_ = plan_resharding(tensors, roster.host_of, {}, own);
    return;
  }
  const DeviceSharing sharing(call, communicator, gpu_.device());
  do plan_ = plan_resharding(tensors, roster.host_of, sharing.gpu_of(), own);
  while (!gpu_.bind(call, sharing, std::exchange(plan_.direct, {}), own, tensors));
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

// The kernel must be over before the call returns, also after a failure.
void Resharding::move(const Mover::Setting& setting) {
  StridedCopier* const copier = gpu_.copier();
  try {
    if (copier != nullptr) copier->start_kept();
    Mover mover(setting);
    sent_bytes_ = mover.move(plan_.pieces);
    mover.move(plan_.repeats);
    if (copier != nullptr) copier->finish();
  } catch (...) {
    setting.call.give_up();
    if (copier != nullptr) copier->finish();
    communicator_.check();
  }
}

void Resharding::run(bool changes_only, const BlockingOptions& options) {
  const std::shared_ptr<Scheduler> open = scheduler_.lock();
  if (!open) fail(UNISONO_INVALID_ARGUMENT, "the plan's communicator has been destroyed");
  const Scheduler::Stay stay(*open);
  open->membership().throw_if_unusable();
  const CompositeCall call(communicator_, Collective::reshard_run,
                           options.timeout != 0s ? options.timeout : communicator_.settings().timeout);
  gpu_.admit(communicator_.roster(), {}, options.stream);
  gpu_.follow(call, options.stream);
  // Nothing has happened yet if there is no memory for this.
  std::unique_ptr<History> first = changes_only && !history_ ? std::make_unique<History>(plan_) : nullptr;
  std::vector<uint8_t> overwritten = changes_only && history_ ? history_->find_overwritten() : std::vector<uint8_t>();
  // It also shows that all ranks' arrays are ready to be read.
  require_same_run(call, changes_only);
  if (first) history_ = std::move(first);
  if (!overwritten.empty()) {
    auto* const bits = reinterpret_cast<std::byte*>(overwritten.data());
    call.run({Collective::all_reduce, bits, bits, overwritten.size(), UNISONO_UINT8, UNISONO_BITWISE_OR});
  }
  move({call, Scheduler::Attendance(open), scratch_, history_.get(), overwritten});
  // A rank must not change its arrays while another still reads them.
  if (plan_.ranks_read_each_other) call.run({Collective::barrier});
}

}  // namespace unisono::impl
