#include "comm/gpu_dispatch.h"

#include "engine/executor.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

constexpr size_t kMessageChunkBytes = 512 * kKiB;

[[noreturn]] void refuse_capture() {
  fail(UNISONO_UNSUPPORTED,
       "the call is staged through host memory, and so cannot be captured in a CUDA graph. UNISONO_LOG=info says why.");
}

Steps copy_in(const std::vector<std::byte>& data, std::byte* to) {
  std::copy(data.begin(), data.end(), to);
  co_return;
}

// Parts and output differ in length and type, so CUDA is asked about them as two blocks of bytes.
void locate_parts(Call& call, int ranks) {
  const bool has_pointers = call.parts.source == Parts::behind_pointers;
  const size_t in_bytes = call.in != nullptr ? part_bytes(call, ranks) * (has_pointers ? 1 : call.parts.held) : 0;
  const size_t out_bytes = call.count * kTypes[call.parts.terms.out_type].size;
  const auto locate_with = [&](const void* in) {
    Call bytes({.collective = Collective::all_to_allv,
                .in = static_cast<const std::byte*>(in),
                .out = call.out,
                .in_blocks = {&in_bytes},
                .out_blocks = {&out_bytes}});
    bytes.stream = call.stream;
    locate(bytes, 1);
    call.placement = bytes.placement;
    return bytes.residence;
  };
  call.residence = locate_with(call.in);
  if (!has_pointers) return;
  for (const void* part : std::span(static_cast<const void* const*>(call.parts.holder), call.parts.held)) {
    const Residence other = locate_with(part);
    call.residence.reachable &= other.reachable;
    if (other.in_on_device != call.residence.in_on_device || other.context != call.residence.context)
      fail(UNISONO_INVALID_ARGUMENT, "a rank's parts must be all in host memory, or all on one GPU");
  }
}

// The elements that a rank sends to, or expects from, `peer`.
size_t pairwise_count(const Call& call, const Blocks& blocks, Extent extent, int peer) {
  if (extent == Extent::block_per_rank) return blocks.counts != nullptr ? blocks.counts[peer] : 0;
  return peer == call.root ? call.count : 0;
}

}  // namespace

GpuDispatch::GpuDispatch(HostPaths& host, const PathWiring& paths, const GpuWiring& wiring,
                         std::function<void()> on_first_use)
    : host_(host),
      topology_(paths.topology),
      policy_(paths.policy),
      wiring_(wiring),
      on_first_use_(std::move(on_first_use)),
      roster_(wiring.membership.roster),
      alone_in_process_(roster_.ranks_in_this_process() == 1) {}

void GpuDispatch::make_gpu_once() {
  std::call_once(gpu_made_, [&] {
    published_gpu_ = (gpu_ = make_gpu(wiring_)).get();
    on_first_use_();
  });
}

void GpuDispatch::admit(Call& call) {
  is_over_parts(call.collective) ? locate_parts(call, roster_.size()) : locate(call, roster_.size());
  make_gpu_once();
  // Messages may find a way where collectives have none.
  call.may_go_ahead = is_message(call.collective) ? wiring_.settings.enqueue_ahead : can_ever_go_ahead();
  if (call.placement == Placement::cuda_graph || !wiring_.settings.mixed_placement) {
    call.signature.placement = call.placement;
  }
  if (call.placement != Placement::cuda_graph) return;
  const bool reachable = call.residence.reachable;
  if (is_message(call.collective) ? !reachable : must_stage(call.signature, topology_, policy_, facts(reachable)))
    refuse_capture();
}

bool GpuDispatch::is_surely_staged(const Call& call) const {
  if (call.signature.placement == Placement::host) return is_short_and_mixed(call);
  return must_stage(call.signature, topology_, policy_, facts(true)) &&
         info(call.collective).lengths != Lengths::pairwise;
}

// Another rank's copies could end up behind this one's waits, in a hardware queue that their streams share.
bool GpuDispatch::can_stage_ahead(const Call& call) const {
  return call.stream != nullptr && alone_in_process_ && !is_over_parts(call.collective) && is_surely_staged(call);
}

size_t GpuDispatch::longest_block(const Call& call) const {
  size_t longest = call.count;
  for (const size_t* counts : {call.in_blocks.counts, call.out_blocks.counts}) {
    if (counts != nullptr) longest = std::max(longest, *std::max_element(counts, counts + roster_.size()));
  }
  return longest;
}

size_t GpuDispatch::slot_bytes() const { return std::max(2 * kMiB, roster_.size() * kKiB); }

std::unique_ptr<Pipeline> GpuDispatch::make_pipeline(const Call& call, size_t longest) {
  const CollectiveInfo& collective = info(call.collective);
  const bool has_blocks = collective.in == Extent::block_per_rank || collective.out == Extent::block_per_rank;
  const size_t chunk = is_short_and_mixed(call)
                           ? slot_bytes()
                           : round_down(slot_bytes() / (has_blocks ? roster_.size() : 1), kCacheLine);
  if (call.item_size() > chunk) {
    fail(UNISONO_UNSUPPORTED, "on GPU memory, the items of an operator can have at most {} bytes", chunk);
  }
  if (call.placement == Placement::host && !host_copier_) host_copier_ = std::make_shared<Copier>(slot_bytes());
  return std::make_unique<Pipeline>(
      call, roster_.rank, roster_.size(), longest, chunk,
      call.placement == Placement::host ? host_copier_ : gpu()->copier(call, slot_bytes()));
}

// The host's half starts first, since enqueueing blocks once the GPU's queue is full.
void GpuDispatch::stage_ahead(Call& call, const std::function<void()>& start_host_half) {
  const std::unique_ptr<Pipeline> pipeline = make_pipeline(call, longest_block(call));
  const uint64_t first_chunk = pipeline->reserve_chunks();
  try {
    std::unique_lock lock(ahead_mutex_);
    staged_ahead_.push_back(first_chunk);
    lock.unlock();
    start_host_half();
    pipeline->enqueue_all(first_chunk);
    gpu()->guard_staged(call);
  } catch (const Error& error) {
    wiring_.membership.failure.report(
        {error.status(), fmt::format("{} failed: {}", roster_.describe(roster_.rank), error.what())});
    throw wiring_.membership.failure.error();
  }
}

// Calls are staged ahead only behind their like, so if any is waiting, it is the one that begins.
std::optional<uint64_t> GpuDispatch::take_chunk_staged_ahead() {
  const std::scoped_lock lock(ahead_mutex_);
  if (staged_ahead_.empty()) return std::nullopt;
  const uint64_t first_chunk = staged_ahead_.front();
  staged_ahead_.pop_front();
  return first_chunk;
}

Steps GpuDispatch::stage(const Call& call, size_t longest, std::optional<uint64_t> first_chunk) {
  if (call.placement == Placement::cuda_graph) refuse_capture();
  const std::unique_ptr<Pipeline> pipeline = make_pipeline(call, longest);
  Steps chunks = pipeline->run(
      first_chunk, [&](const Arguments& chunk) { return host_.run_within(call, chunk); }, wiring_.counters);
  co_await std::move(chunks);
}

Steps GpuDispatch::compare_lengths(const Call& call) {
  std::vector<uint64_t> counts(roster_.size());
  const CollectiveInfo& collective = info(call.collective);
  for (int peer = 0; peer < roster_.size(); ++peer)
    counts[peer] = pairwise_count(call, call.in_blocks, collective.in, peer);
  auto* const bytes = reinterpret_cast<std::byte*>(counts.data());
  const Arguments trade{.collective = Collective::all_to_all, .in = bytes, .out = bytes, .count = sizeof(uint64_t)};
  co_await host_.run_within(call, trade);
  for (int peer = 0; peer < roster_.size(); ++peer) {
    const size_t expected = pairwise_count(call, call.out_blocks, collective.out, peer);
    if (counts[peer] != expected) throw length_mismatch(wiring_.membership, call, peer, counts[peer], expected);
  }
  const Arguments barrier{};
  co_await host_.run_within(call, barrier);
}

void GpuDispatch::start(const Call& call, Route& taken) {
  if (is_over_parts(call.collective)) {
    steps_ = run_over_parts(call, taken);
    return;
  }
  const std::optional<Route> on_host = call.placement == Placement::host ? route_without_asking(call) : std::nullopt;
  if (!on_host) {
    steps_ = run(call, taken);
    return;
  }
  call_ = &call;
  taken_ = &(taken = *on_host);
  unasked_ = &host_.path_for(taken);
  unasked_->start(call, taken);
}

Steps GpuDispatch::join_for(const Call& call) {
  if (wiring_.settings.enqueue_ahead) {
    wiring_.joining.start(call.residence.context);
    while (!wiring_.joining.is_over()) co_yield Progress::stuck;
  } else {
    Steps census = join(call.residence.context, [&](const void* mine, void* all, size_t bytes) {
      return host_.run_within(
          call, {Collective::all_gather, static_cast<const std::byte*>(mine), static_cast<std::byte*>(all), bytes});
    });
    co_await std::move(census);
  }
  take_in_join();
}

// All ranks do this in the same call, and so agree on which calls come after it.
void GpuDispatch::take_in_join() {
  join_failed_ = gpu()->gpu_of_ranks().empty();
  if (join_failed_) return;
  with_gpus_ = std::make_unique<Topology>(topology_.with_gpus(gpu()->gpu_of_ranks()));
  is_joined_ = true;
}

// The poll carries the call's signature, so nothing is enqueued for a call on which the ranks differ.
Steps GpuDispatch::run(const Call& call, Route& taken) {
  if (const std::optional<GpuRoute> ahead = route_ahead(call)) {
    co_await run_ahead(call, *ahead, false, taken);
    co_return;
  }
  bool is_done = false;
  if (call.placement != Placement::host && route_without_asking(call)) co_await meet_host_ranks(call, taken, is_done);
  if (is_done) co_return;
  const bool has_turn = call.enqueueing != nullptr && call.enqueueing->levels && call.stream != nullptr;
  Poll poll{longest_block(call), 1, 1, has_turn ? 0U : 1U};
  if (!is_surely_staged(call)) {
    poll.needs_staging = call.residence.reachable ? 0 : 1;
    poll.uses_gpu = call.placement != Placement::host ? 1 : 0;
    auto* const bytes = reinterpret_cast<std::byte*>(&poll);
    const Arguments maximum{Collective::all_reduce,         bytes,          bytes,
                            sizeof poll / sizeof(uint64_t), UNISONO_UINT64, UNISONO_MAX};
    co_await host_.run_within(call, maximum);
    if (poll.uses_gpu == 0) {
      taken = route(call.signature, topology_, policy_);
      co_await host_.run(call, taken);
      co_return;
    }
    if (info(call.collective).lengths == Lengths::pairwise) co_await compare_lengths(call);
  }
  if (!with_gpus_ && !must_stage(call.signature, topology_, policy_, facts(poll.needs_staging == 0))) {
    on_gpu_path_ = true;
    co_await join_for(call);
    if (const std::optional<GpuRoute> ahead = route_ahead(call)) {
      co_await run_ahead(call, *ahead, true, taken);
      co_return;
    }
  }
  taken = route(call.signature, with_gpus_ ? *with_gpus_ : topology_, policy_, facts(poll.needs_staging == 0));
  on_gpu_path_ = taken.path != PathKind::staged;
  if (on_gpu_path_ && poll.is_alone == 0) co_await call.enqueueing->wait_for_turn();
  if (on_gpu_path_ && call.enqueueing != nullptr) co_await gpu()->wait_for_earlier_launches(call);
  Steps work = on_gpu_path_ ? gpu()->run(call, taken, *with_gpus_, poll.longest_block)
                            : stage(call, poll.longest_block, take_chunk_staged_ahead());
  co_await std::move(work);
  on_gpu_path_ = false;
}

Progress GpuDispatch::advance() {
  if (unasked_ != nullptr) {
    try {
      const Progress progress = unasked_->advance();
      if (progress == Progress::done) unasked_ = nullptr;
      return progress;
    } catch (const Lockstep::PeerIsOnGpu&) {
      unasked_ = nullptr;
      wiring_.counters.add(UNISONO_SHARED_MEMORY_BYTES, -payload_bytes(*call_, roster_.size()));
      steps_ = run(*call_, *taken_);
    }
  }
  const Progress progress = steps_.advance();
  if (progress == Progress::done) steps_ = {};
  return progress;
}

std::vector<int> GpuDispatch::awaited() const {
  if (unasked_ != nullptr) return unasked_->awaited();
  if (awaited_root_) return {*awaited_root_};
  if (is_interrupting_) return wiring_.lockstep.missing();
  if (host_.busy() != nullptr) return host_.busy()->awaited();
  return on_gpu_path_ ? gpu()->awaited() : std::vector<int>();
}

bool GpuDispatch::abandon() noexcept {
  if (!since_failure_) since_failure_.emplace();
  if (host_.busy() != nullptr && !host_.busy()->abandon()) return false;
  if (!Loan::all_are_returned(wiring_.membership, since_failure_->elapsed())) return false;
  if (gpu() != nullptr && !gpu()->release()) return false;
  // A stream that is still busy after this is behind the caller's own work, and will find its kernel cancelled.
  if (!since_release_) since_release_.emplace();
  if (on_gpu_path_ && !wiring_.settings.enqueue_ahead && !gpu()->idle() && since_release_->elapsed() < 250ms)
    return false;
  steps_ = {};
  return true;
}

Steps GpuDispatch::stage_message(Rendezvous& rendezvous) {
  const Call& call = rendezvous.operation.call;
  if (call.placement == Placement::cuda_graph) refuse_capture();
  const size_t slot = std::clamp(std::bit_ceil(call.block_bytes()), 4 * kKiB, kMessageChunkBytes);
  Pipeline pipeline(call, roster_.rank, roster_.size(), call.count, kMessageChunkBytes,
                    call.placement == Placement::host ? std::make_shared<Copier>(slot) : gpu()->copier(call, slot));
  const auto pass = [&](const Arguments& chunk) {
    if (rendezvous.short_data) return copy_in(*rendezvous.short_data, chunk.out);
    const size_t bytes = chunk.count * call.element_size();
    return rendezvous.is_sender() ? rendezvous.send(chunk.in, bytes) : rendezvous.receive(chunk.out, bytes);
  };
  Steps chunks = pipeline.run(std::nullopt, pass, wiring_.message_counters);
  co_await std::move(chunks);
}

Steps GpuDispatch::carry(Rendezvous& rendezvous) {
  bool carried = false;
  if (rendezvous.operation.call.placement != Placement::host) co_await gpu()->carry(rendezvous, carried);
  if (!carried) co_await stage_message(rendezvous);
}

}  // namespace unisono::impl
