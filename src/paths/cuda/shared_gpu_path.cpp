// Collectives between ranks that share a GPU.
//
// The ranks' threads meet in shared memory, where they compare signatures and offer their buffers and streams. Then the
// lowest rank of each process, its delegate, joins the streams of that process into its own with events; the delegates'
// streams meet through the flag page; and rank 0, the leader, runs one kernel for all.
//
// Within a process every wait is enqueued after what it waits for, so streams that share a hardware queue cannot block
// each other. Whatever may synchronize a context (loading, mapping, unmapping) is over before any stream waits.

#include "paths/cuda/gpu.h"
#include "paths/cuda/workspace.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

// How the leader finds one buffer of a rank.
struct BufferOffer {
  int slot = -1;         // In the rank's export table; none if `offset` is an address in the leader's process.
  uint64_t offset = 0;   // Zero with no slot: the call does not use this buffer.
  bool relayed = false;  // It is the relay, which holds one piece of each block.
};

struct Offer {
  CUuuid device;
  CUstream stream;
  CUevent handover;
  BufferOffer in;
  BufferOffer out;
  bool has_changes;
};

// An offer's changes lie behind it, and are read only when there are any.
struct FullOffer {
  Offer offer;
  ExportChanges changes;
};

class SharedGpuPath final : public GpuPath {
 public:
  SharedGpuPath(Lockstep& lockstep, const Health& health, FlagPage& flag_page);
  ~SharedGpuPath() override;

  void validate(const Call& call) override;
  void start(const Call& call) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  void abandon() noexcept override;
  [[nodiscard]] bool idle() noexcept override;

 private:
  enum class Stage { review, fill_relay, enqueue, empty_relay, finish };

  void create_workspace();
  BufferOffer offer_buffer(const Allocation& allocation, size_t relay_offset, ExportChanges& changes);
  bool run_stage();
  bool review_offers();
  void copy_relayed(bool inward);
  void enqueue_for_process();
  void launch();
  [[nodiscard]] DeviceBuffer resolve(int rank, const BufferOffer& buffer, Extent extent) const;
  void join(CUstream waiter, CUstream awaited) const;

  [[nodiscard]] bool is_delegate() const { return process_mates_.front() == rank_; }
  [[nodiscard]] const Offer& own_offer() const { return offers_[rank_]; }
  [[nodiscard]] size_t piece_bytes() const { return std::min(piece_, call_->block_bytes() - done_); }

  Lockstep& lockstep_;
  const Health& health_;
  FlagPage& flag_page_;
  int rank_;
  int size_;
  std::vector<int> delegates_;
  std::vector<int> process_mates_;
  std::unique_ptr<Workspace> workspace_;

  const Call* call_ = nullptr;
  const Call* validated_ = nullptr;  // The call that the next three describe.
  CUcontext context_ = nullptr;
  Allocation in_;
  Allocation out_;
  CUstream stream_ = nullptr;
  std::vector<Offer> offers_;
  bool any_relayed_ = false;
  size_t piece_ = 0;  // Bytes of each block per kernel.
  size_t done_ = 0;
  Stage stage_ = Stage::review;
  bool posted_ = false;
  KernelArguments arguments_{};
};

SharedGpuPath::SharedGpuPath(Lockstep& lockstep, const Health& health, FlagPage& flag_page)
    : lockstep_(lockstep),
      health_(health),
      flag_page_(flag_page),
      rank_(lockstep.rank()),
      size_(lockstep.size()),
      delegates_(find_delegates(health.roster())),
      offers_(size_) {
  if (size_ > kMostGpuRanks) fail(UNISONO_UNSUPPORTED, "at most {} ranks can share a GPU", kMostGpuRanks);
  const std::vector<Member>& members = health.roster().members;
  for (int rank = 0; rank < size_; ++rank) {
    if (members[rank].process == members[rank_].process) process_mates_.push_back(rank);
  }
}

SharedGpuPath::~SharedGpuPath() {
  if (!workspace_) return;
  try {
    if (workspace_->context.alive()) {
      const ContextScope scope(workspace_->context.handle);
      workspace_.reset();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the context is unusable, which the next line covers.
  }
  std::ignore = workspace_.release();  // Its handles went with the context.
}

void SharedGpuPath::validate(const Call& call) {
  validated_ = &call;
  const bool has_data = call.block_bytes() != 0;
  in_ = has_data ? find_allocation(call.in) : Allocation{};
  out_ = has_data ? find_allocation(call.out) : Allocation{};
  context_ = context_for(call, in_, out_, size_);
  if (workspace_ && (context_ != workspace_->context.handle || !workspace_->context.alive())) {
    fail(UNISONO_UNSUPPORTED,
         "this rank's earlier GPU calls ran in another CUDA context. Create a communicator for each.");
  }
}

void SharedGpuPath::create_workspace() {
  workspace_ = std::make_unique<Workspace>();
  if (size_ == 1 || !is_delegate()) return;
  const auto process = std::find(delegates_.begin(), delegates_.end(), rank_) - delegates_.begin();
  workspace_->flags.emplace(flag_page_, int(process), int(delegates_.size()));
  if (rank_ != 0) return;
  workspace_->launcher.emplace(workspace_->device);
  workspace_->imports.resize(size_);
}

void SharedGpuPath::join(CUstream waiter, CUstream awaited) const {
  record(workspace_->handover.get(), awaited);
  wait_on(waiter, workspace_->handover.get());
}

void SharedGpuPath::start(const Call& call) {
  call_ = &call;
  if (std::exchange(validated_, nullptr) != &call) validate(call);
  done_ = 0;
  stage_ = Stage::review;
  const ContextScope scope(context_);
  if (!workspace_) create_workspace();

  // The default streams' handles mean something else on the delegate's thread. A blocking call follows the legacy
  // stream but does not run on it, where it would hold up the whole context.
  stream_ = static_cast<CUstream>(call.stream);
  if (stream_ == nullptr || (!is_delegate() && (stream_ == CU_STREAM_LEGACY || stream_ == CU_STREAM_PER_THREAD))) {
    join(workspace_->own_stream.get(), stream_ == nullptr ? CU_STREAM_LEGACY : stream_);
    stream_ = workspace_->own_stream.get();
  }

  FullOffer full{{workspace_->device_uuid, stream_, workspace_->handover.get(), {}, {}, false}, {}};
  workspace_->exports.retire_freed(full.changes);
  const bool broadcast = call.collective == Collective::broadcast;
  if (call.block_bytes() != 0) {
    if (!broadcast || rank_ == call.root) full.offer.in = offer_buffer(in_, 0, full.changes);
    if (!broadcast || rank_ != call.root) full.offer.out = offer_buffer(out_, Workspace::kRelayHalfBytes, full.changes);
  }
  full.offer.has_changes = full.changes.any();
  // The flags and the relay serve one call at a time, also when the calls are on different streams.
  if (is_delegate() || full.offer.in.relayed || full.offer.out.relayed) wait_on(stream_, workspace_->finished.get());

  lockstep_.begin(call);
  new (lockstep_.outbox(sizeof full)) FullOffer(full);
  lockstep_.post();
  posted_ = true;
}

BufferOffer SharedGpuPath::offer_buffer(const Allocation& allocation, size_t relay_offset, ExportChanges& changes) {
  if (process_mates_.front() == 0) return {.offset = allocation.address};
  if (const auto slot = workspace_->exports.slot_for(allocation, changes))
    return {*slot, allocation.address - allocation.base};
  if (!workspace_->relay) workspace_->relay = allocate_device_memory(2 * Workspace::kRelayHalfBytes);
  const auto slot = workspace_->exports.slot_for(find_allocation(workspace_->relay.get()), changes);
  if (!slot) fail(UNISONO_UNSUPPORTED, "CUDA cannot share memory between processes on this system");
  return {*slot, relay_offset, true};
}

Progress SharedGpuPath::advance() {
  Progress progress = Progress::stuck;
  for (; stage_ != Stage::finish; progress = Progress::moved) {
    if (posted_ && !lockstep_.all_posted()) return progress;
    const ContextScope scope(context_);
    posted_ = run_stage();
    if (posted_) lockstep_.post();
  }
  if (call_->stream != nullptr) return Progress::done;
  const CUresult result = driver().cuEventQuery(workspace_->finished.get());
  if (result == CUDA_ERROR_NOT_READY) return progress;
  check(result, "complete the collective");
  health_.throw_if_failed();  // A failure lets the stream finish without a result.
  return Progress::done;
}

// Returns whether all ranks must get here before any goes on.
bool SharedGpuPath::run_stage() {
  const bool has_mates_anywhere = int(delegates_.size()) < size_;
  switch (stage_) {
    case Stage::review: stage_ = Stage::fill_relay; return review_offers();
    case Stage::fill_relay:
      if (own_offer().in.relayed) copy_relayed(true);
      stage_ = Stage::enqueue;
      return has_mates_anywhere && any_relayed_;
    case Stage::enqueue:
      if (is_delegate()) enqueue_for_process();
      stage_ = Stage::empty_relay;
      return has_mates_anywhere;
    default:
      if (own_offer().out.relayed) copy_relayed(false);
      done_ += piece_bytes();
      stage_ = done_ < call_->block_bytes() ? Stage::fill_relay : Stage::finish;
      if (stage_ != Stage::finish) return false;
      if (call_->stream == nullptr || own_offer().in.relayed || own_offer().out.relayed) {
        record(workspace_->finished.get(), stream_);
      }
      if (call_->stream != nullptr && call_->stream != stream_) join(static_cast<CUstream>(call_->stream), stream_);
      return false;
  }
}

bool SharedGpuPath::review_offers() {
  const auto full_offer = [&](int rank) -> const FullOffer& {
    return *reinterpret_cast<const FullOffer*>(lockstep_.inbox(rank, sizeof(FullOffer)));
  };
  bool any_changes = false;
  any_relayed_ = false;
  for (int rank = 0; rank < size_; ++rank) {
    const Offer& offer = offers_[rank] = full_offer(rank).offer;
    if (bytes_of(offer.device) != bytes_of(offers_[0].device)) {
      fail(UNISONO_UNSUPPORTED, "ranks 0 and {} use different GPUs, and GPU calls need all ranks on one", rank);
    }
    any_relayed_ |= offer.in.relayed || offer.out.relayed;
    any_changes |= offer.has_changes;
    if (rank_ == 0 && offer.has_changes)
      workspace_->imports[rank].apply(full_offer(rank).changes, health_.roster().members[rank].process,
                                      workspace_->finished.get());
  }
  const CollectiveInfo& collective = info(call_->collective);
  const size_t most_blocks = std::max(block_count(collective.in, size_), block_count(collective.out, size_));
  piece_ = any_relayed_ ? round_down(Workspace::kRelayHalfBytes / most_blocks, 4 * kKiB) : call_->block_bytes();
  return any_changes;
}

void SharedGpuPath::copy_relayed(bool inward) {
  const CollectiveInfo& collective = info(call_->collective);
  const CUdeviceptr relay = address_of(workspace_->relay.get()) + (inward ? own_offer().in : own_offer().out).offset;
  for (size_t block = 0; block < block_count(inward ? collective.in : collective.out, size_); ++block) {
    const CUdeviceptr slot = relay + block * piece_;
    const CUdeviceptr piece = (inward ? in_ : out_).address + block * call_->block_bytes() + done_;
    copy_on(stream_, inward ? slot : piece, inward ? piece : slot, piece_bytes());
  }
}

// One thread makes all the calls, because threads that contend for the driver's lock take half as long again.
void SharedGpuPath::enqueue_for_process() {
  const Loan loan(health_);
  const auto mates = std::span(process_mates_).subspan(1);
  for (const int mate : mates) {
    if (offers_[mate].stream == stream_) continue;
    record(offers_[mate].handover, offers_[mate].stream);
    wait_on(stream_, offers_[mate].handover);
  }
  if (size_ == 1) {
    if (in_.address != out_.address) copy_on(stream_, out_.address, in_.address, piece_bytes());
  } else if (rank_ == 0) {
    workspace_->flags->wait_for_followers(stream_);
    if (piece_bytes() != 0) launch();
    workspace_->flags->release_followers(stream_);
  } else {
    workspace_->flags->signal_and_wait(stream_);
  }
  record(workspace_->finished.get(), stream_);
  for (const int mate : mates) {
    if (offers_[mate].stream != stream_) wait_on(offers_[mate].stream, workspace_->finished.get());
  }
}

DeviceBuffer SharedGpuPath::resolve(int rank, const BufferOffer& buffer, Extent extent) const {
  if (buffer.slot < 0 && buffer.offset == 0) return {0, 0};
  const CUdeviceptr start = buffer.offset + (buffer.slot < 0 ? 0 : workspace_->imports[rank].base(buffer.slot));
  const bool has_blocks = extent == Extent::block_per_rank;
  if (buffer.relayed) return {start, has_blocks ? piece_ : 0};
  return {start + done_, has_blocks ? call_->block_bytes() : 0};
}

void SharedGpuPath::launch() {
  arguments_.ranks = size_;
  arguments_.bytes = piece_bytes();
  arguments_.cancelled = workspace_->flags->cancelled_word();
  for (int rank = 0; rank < size_; ++rank) {
    arguments_.in[rank] = resolve(rank, offers_[rank].in, info(call_->collective).in);
    arguments_.out[rank] = resolve(rank, offers_[rank].out, info(call_->collective).out);
  }
  workspace_->launcher->launch(*call_, arguments_, stream_);
}

std::vector<int> SharedGpuPath::awaited() const {
  if (stage_ != Stage::finish) return lockstep_.missing();
  std::vector<int> ranks;
  if (!workspace_->flags) return {process_mates_.front()};
  for (const int process : workspace_->flags->late_processes()) ranks.push_back(delegates_[process]);
  return ranks;
}

void SharedGpuPath::abandon() noexcept {
  Loan::wait_for_return(health_);
  if (!workspace_) return;
  release_streams(flag_page_, health_.roster());
  // A stream that is still busy after this is behind the caller's own work, and will find its kernel cancelled.
  for (const Stopwatch stopwatch; call_->stream == nullptr && !idle() && stopwatch.elapsed() < 250ms;) {
    std::this_thread::sleep_for(1ms);
  }
}

bool SharedGpuPath::idle() noexcept {
  return !workspace_ || !workspace_->context.alive() ||
         driver().cuEventQuery(workspace_->finished.get()) != CUDA_ERROR_NOT_READY;
}

}  // namespace

std::unique_ptr<GpuPath> make_shared_gpu_path(Lockstep& lockstep, const Health& health, FlagPage& flags) {
  return std::make_unique<SharedGpuPath>(lockstep, health, flags);
}

}  // namespace unisono::impl
