#include "comm/gpu_router.h"

#include <thread>

#include "engine/executor.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

constexpr size_t kShortBytes = 64 * kKiB;
constexpr size_t kMessageWindowBytes = 512 * kKiB;

[[noreturn]] void refuse_capture() {
  fail(UNISONO_UNSUPPORTED,
       "the call is staged through host memory, and so cannot be captured in a CUDA graph. UNISONO_LOG=info says why.");
}

Steps copy_in(const std::vector<std::byte>& data, std::byte* to) {
  std::copy(data.begin(), data.end(), to);
  co_return;
}

// The elements that a rank sends to, or expects from, `peer`.
size_t pairwise_count(const Call& call, const Blocks& blocks, Extent extent, int peer) {
  if (extent == Extent::block_per_rank) return blocks.counts != nullptr ? blocks.counts[peer] : 0;
  return peer == call.root ? call.count : 0;
}

}  // namespace

GpuRouter::GpuRouter(HostPaths& host, const GpuWiring& wiring)
    : host_(host),
      wiring_(wiring),
      roster_(wiring.health.roster()),
      alone_in_process_(std::ranges::count(roster_.members, roster_.members[roster_.rank].process, &Member::process) ==
                        1),
      no_gpu_path_(!wiring.settings.allows(TransportKind::cuda) && !wiring.settings.allows(TransportKind::nccl)) {}

void GpuRouter::admit(Call& call) {
  locate(call, roster_.size());
  std::call_once(gpu_made_, [&] { published_gpu_ = (gpu_ = make_gpu(wiring_)).get(); });
  if (call.placement == Placement::cuda_graph || !wiring_.settings.mixed_placement) {
    call.signature.placement = call.placement;
  }
  if (call.placement != Placement::cuda_graph) return;
  if (!call.residence.reachable || call.has_function() || host_.must_multicast(call) ||
      (no_gpu_path_ && !is_message(call.collective)))
    refuse_capture();
}

// Staged in one window, a call looks like a host call to the others, so they need not be asked.
bool GpuRouter::is_short_and_mixed(const Call& call) const {
  return call.signature.placement == Placement::host && info(call.collective).lengths != Lengths::pairwise &&
         message_bytes(call.signature, roster_.size()) <= kShortBytes;
}

bool GpuRouter::must_ask(const Call& call) const { return !is_short_and_mixed(call); }

bool GpuRouter::is_surely_staged(const Call& call) const {
  if (call.signature.placement == Placement::host) return is_short_and_mixed(call);
  return (no_gpu_path_ || call.has_function() || host_.must_multicast(call)) &&
         info(call.collective).lengths != Lengths::pairwise;
}

// Another rank's copies could end up behind this one's waits, in a hardware queue that their streams share.
bool GpuRouter::can_stage_ahead(const Call& call) const {
  return call.stream != nullptr && alone_in_process_ && is_surely_staged(call);
}

size_t GpuRouter::longest_block(const Call& call) const {
  size_t longest = call.count;
  for (const size_t* counts : {call.in_blocks.counts, call.out_blocks.counts}) {
    if (counts != nullptr) longest = std::max(longest, *std::max_element(counts, counts + roster_.size()));
  }
  return longest;
}

size_t GpuRouter::slot_bytes() const { return std::max(2 * kMiB, roster_.size() * kKiB); }

std::unique_ptr<Pipeline> GpuRouter::make_pipeline(const Call& call, size_t longest) {
  const CollectiveInfo& collective = info(call.collective);
  const bool has_blocks = collective.in == Extent::block_per_rank || collective.out == Extent::block_per_rank;
  const size_t window = is_short_and_mixed(call)
                            ? slot_bytes()
                            : round_down(slot_bytes() / (has_blocks ? roster_.size() : 1), kCacheLine);
  if (call.item_size() > window) {
    fail(UNISONO_UNSUPPORTED, "on GPU memory, the items of an operator can have at most {} bytes", window);
  }
  if (call.placement == Placement::host && !host_copier_) host_copier_ = std::make_shared<Copier>(slot_bytes());
  return std::make_unique<Pipeline>(
      call, roster_.rank, roster_.size(), longest, window,
      call.placement == Placement::host ? host_copier_ : gpu()->copier(call, slot_bytes()));
}

// The host's half starts first, since enqueueing blocks once the GPU's queue is full.
void GpuRouter::stage_ahead(Call& call, const std::function<void()>& start_host_half) {
  const std::unique_ptr<Pipeline> pipeline = make_pipeline(call, longest_block(call));
  call.first_window = pipeline->reserve_windows();
  try {
    start_host_half();
    pipeline->enqueue_all(*call.first_window);
  } catch (const Error& error) {
    wiring_.health.report({error.status(), fmt::format("{} failed: {}", roster_.describe(roster_.rank), error.what())});
    throw wiring_.health.failure();
  }
}

Steps GpuRouter::stage(const Call& call, size_t longest) {
  if (call.placement == Placement::cuda_graph) refuse_capture();
  const std::unique_ptr<Pipeline> pipeline = make_pipeline(call, longest);
  Steps windows = pipeline->run(
      call.first_window, [&](const Arguments& window) { return host_.run_within(call, window); }, wiring_.counters);
  co_await std::move(windows);
}

Steps GpuRouter::compare_lengths(const Call& call) {
  std::vector<uint64_t> counts(roster_.size());
  const CollectiveInfo& collective = info(call.collective);
  for (int peer = 0; peer < roster_.size(); ++peer)
    counts[peer] = pairwise_count(call, call.in_blocks, collective.in, peer);
  auto* const bytes = reinterpret_cast<std::byte*>(counts.data());
  const Arguments trade{.collective = Collective::all_to_all, .in = bytes, .out = bytes, .count = sizeof(uint64_t)};
  co_await host_.run_within(call, trade);
  for (int peer = 0; peer < roster_.size(); ++peer) {
    const size_t expected = pairwise_count(call, call.out_blocks, collective.out, peer);
    if (counts[peer] != expected) throw length_mismatch(wiring_.health, call, peer, counts[peer], expected);
  }
  const Arguments barrier{};
  co_await host_.run_within(call, barrier);
}

// The poll carries the call's signature, so nothing is enqueued for a call on which the ranks differ.
Steps GpuRouter::run(const Call& call) {
  Poll poll{longest_block(call), 1, 1};
  if (!is_surely_staged(call)) {
    poll.needs_staging = !call.residence.reachable || call.has_function() || host_.must_multicast(call) ? 1 : 0;
    poll.uses_gpu = call.placement != Placement::host ? 1 : 0;
    auto* const bytes = reinterpret_cast<std::byte*>(&poll);
    const Arguments maximum{Collective::all_reduce, bytes, bytes, 3, UNISONO_UINT64, UNISONO_MAX};
    co_await host_.run_within(call, maximum);
    if (poll.uses_gpu == 0) {
      co_await host_.run(call);
      co_return;
    }
    if (info(call.collective).lengths == Lengths::pairwise) co_await compare_lengths(call);
  }
  const HostGather gather = [&](const void* mine, void* all, size_t bytes) {
    return host_.run_within(
        call, {Collective::all_gather, static_cast<const std::byte*>(mine), static_cast<std::byte*>(all), bytes});
  };
  if (poll.needs_staging == 0 && !no_gpu_path_ && !std::exchange(joined_, true)) {
    on_gpu_path_ = true;
    co_await gpu()->join(call, gather);
    no_gpu_path_ = !gpu()->is_joined();
  }
  on_gpu_path_ = poll.needs_staging == 0 && !no_gpu_path_;
  Steps work = on_gpu_path_ ? gpu()->run(call, poll.longest_block, gather) : stage(call, poll.longest_block);
  co_await std::move(work);
  on_gpu_path_ = false;
}

Progress GpuRouter::advance() {
  const Progress progress = steps_.advance();
  if (progress == Progress::done) steps_ = {};
  return progress;
}

std::vector<int> GpuRouter::awaited() const {
  if (host_.busy() != nullptr) return host_.busy()->awaited();
  return on_gpu_path_ ? gpu()->awaited() : std::vector<int>();
}

void GpuRouter::abandon() noexcept {
  if (host_.busy() != nullptr) host_.busy()->abandon();
  Loan::wait_for_return(wiring_.health);
  if (gpu() != nullptr) gpu()->release();
  // A stream that is still busy after this is behind the caller's own work, and will find its kernel cancelled.
  for (const Stopwatch stopwatch; on_gpu_path_ && !gpu()->idle() && stopwatch.elapsed() < 250ms;) {
    std::this_thread::sleep_for(1ms);
  }
  steps_ = {};
}

Steps GpuRouter::stage_message(Conversation& conversation) {
  const Call& call = conversation.operation.call;
  if (call.placement == Placement::cuda_graph) refuse_capture();
  const size_t slot = std::clamp(std::bit_ceil(call.block_bytes()), 4 * kKiB, kMessageWindowBytes);
  Pipeline pipeline(call, roster_.rank, roster_.size(), call.count, kMessageWindowBytes,
                    call.placement == Placement::host ? std::make_shared<Copier>(slot) : gpu()->copier(call, slot));
  const auto pass = [&](const Arguments& window) {
    if (conversation.short_data) return copy_in(*conversation.short_data, window.out);
    const size_t bytes = window.count * call.element_size();
    return conversation.is_sender() ? conversation.send(window.in, bytes) : conversation.receive(window.out, bytes);
  };
  Steps windows = pipeline.run(std::nullopt, pass, wiring_.message_counters);
  co_await std::move(windows);
}

Steps GpuRouter::carry(Conversation& conversation) {
  bool carried = false;
  if (conversation.operation.call.placement != Placement::host) co_await gpu()->carry(conversation, carried);
  if (!carried) co_await stage_message(conversation);
}

}  // namespace unisono::impl
