// The part of GpuDispatch for reductions over parts.

#include "comm/arguments.h"
#include "comm/gpu_dispatch.h"
#include "paths/staged/staged_parts.h"

namespace unisono::impl {
namespace {

// A kernel takes so many sources, and rounds only from float32.
bool suits_kernels(const Call& call, const Division& division) {
  const auto is_short = [](const Subtree& subtree) { return subtree.length() <= kMostGpuKernelSources; };
  const auto is_narrow = [](const std::vector<int>& sources) { return std::ssize(sources) <= kMostGpuKernelSources; };
  return call.count != 0 && !call.has_function() &&
         (call.type != UNISONO_FLOAT64 || call.parts.terms.out_type == call.type) &&
         std::ranges::all_of(division.subtrees(), is_short) && std::ranges::all_of(division.order(), is_narrow);
}

}  // namespace

// The ranks have compared the whole call, and so need not ask each other about this one.
Steps GpuDispatch::run_step_on_gpu(const Call& whole, Arguments arguments, void* stream, size_t longest) {
  Call call(arguments);
  impl::admit(call, roster_.rank, roster_.size());
  call.become_step_of(whole);
  call.stream = stream;
  call.timeout = whole.timeout;
  call.enqueueing = whole.enqueueing;
  locate(call, roster_.size());
  Route taken = route(call.signature, *with_gpus_, policy_, facts(true));
  const std::optional<GpuRoute> ahead = route_ahead(call);
  Steps steps = ahead ? run_ahead(call, *ahead, true, taken) : gpu()->run(call, taken, *with_gpus_, longest);
  co_await std::move(steps);
}

Steps GpuDispatch::run_over_parts(const Call& call, Route& taken) {
  std::optional<Division> division;
  const Signature plain{.collective = Collective::all_reduce};
  if (call.signature.placement != Placement::host && !must_stage(plain, topology_, policy_, facts(true))) {
    struct Share {
      Holding holding;
      int is_reached;
    };
    std::vector<Share> shares(roster_.size());
    shares[roster_.rank] = {holding_of(call),
                            int{call.residence.reachable && call.parts.source != Parts::in_accumulator}};
    auto* const all = reinterpret_cast<std::byte*>(shares.data());
    const Arguments gather{Collective::all_gather, all + roster_.rank * sizeof(Share), all, sizeof(Share)};
    co_await host_.run_within(call, gather);
    std::vector<Holding> holdings(shares.size());
    std::ranges::transform(shares, holdings.begin(), &Share::holding);
    std::vector<int> cuts = cuts_of(roster_, call, holdings);
    if (cuts.back() != 0 && std::ranges::all_of(shares, &Share::is_reached)) division.emplace(std::move(cuts));
    if (division && !suits_kernels(call, *division)) division.reset();
    if (division && !with_gpus_) co_await join_for(call);
  }
  const PathKind path =
      division && with_gpus_ ? route(plain, *with_gpus_, policy_, facts(true)).path : PathKind::staged;
  taken = {path, Method::parts};
  if (path != PathKind::staged) {
    on_gpu_path_ = true;
    if (call.enqueueing != nullptr) co_await gpu()->wait_for_earlier_launches(call);
    Steps work = gpu()->run_parts(call, *division, [&](const Arguments& arguments, void* stream, size_t longest) {
      return run_step_on_gpu(call, arguments, stream, longest);
    });
    co_await std::move(work);
    on_gpu_path_ = false;
    co_return;
  }
  Route on_host = route(call.signature, topology_, policy_);
  Steps work = stage_parts(
      call, roster_.size(), gpu()->copier(call, slot_bytes()),
      [&](const Call& copy) { return host_.run(copy, on_host); }, wiring_.counters);
  co_await std::move(work);
}

}  // namespace unisono::impl
