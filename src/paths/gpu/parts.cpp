#include "paths/gpu/parts.h"

#include "reduce/reduce.h"

namespace unisono::impl {
namespace {

constexpr size_t kMostPartialBytes = 256 * kMiB;

unisono_type partial_type_of(unisono_type type) {
  return partial_size(type) != kTypes[type].size ? UNISONO_FLOAT32 : type;
}

}  // namespace

class GpuParts::Reduction {
 public:
  Reduction(GpuResources& resources, Workspace& workspace, const Call& call, const Division& division, GpuStep step,
            CUstream stream)
      : resources_(resources),
        workspace_(workspace),
        call_(call),
        division_(division),
        step_(std::move(step)),
        stream_(stream) {
    const size_t subtrees = division.subtrees().size();
    const size_t even_rows = scatters_ ? ranks_ : 1;
    rows_ = division.is_even() ? even_rows : division.most_subtrees() * ranks_ + subtrees + division.order().size();
    block_ = scatters_ || division.is_even() ? call.count : divide_up(call.count, ranks_);
    piece_ = folds_into_output()
                 ? block_
                 : std::min(block_, std::max<size_t>(kVectorBytes, kMostPartialBytes / rows_ / partial_));
    piece_ = round_up(piece_, kVectorBytes);
  }

  [[nodiscard]] size_t bytes_needed() const { return folds_into_output() ? 0 : rows_ * piece_ * partial_; }

  Steps run(CUdeviceptr memory) {
    memory_ = memory;
    for (size_t first = 0; first < block_; first += piece_) {
      Steps steps = division_.is_even() ? reduce_evenly(first) : trade_and_join(first);
      co_await std::move(steps);
    }
    if (scatters_ || division_.is_even()) co_return;
    std::vector<size_t> counts(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) counts[rank] = length_of(rank, 0, block_);
    const Arguments all{.collective = Collective::all_gatherv,
                        .in = call_.out + std::min(call_.count, rank_ * block_) * kTypes[out_type_].size,
                        .out = call_.out,
                        .type = out_type_,
                        .out_blocks = {counts.data()}};
    co_await step_(all, stream_, block_);
  }

 private:
  [[nodiscard]] bool needs_finish() const { return out_type_ != partial_type_ || call_.op == UNISONO_AVERAGE; }
  [[nodiscard]] bool folds_into_output() const { return division_.is_even() && !scatters_ && !needs_finish(); }
  [[nodiscard]] CUdeviceptr row(size_t number) const { return memory_ + number * piece_ * partial_; }
  [[nodiscard]] CUdeviceptr output_at(size_t element) const {
    return find_allocation(call_.out).address + element * kTypes[out_type_].size;
  }

  // Of a piece of the block that `rank` joins.
  [[nodiscard]] size_t length_of(int rank, size_t first, size_t most) const {
    const size_t whole = scatters_ || division_.is_even()
                             ? block_
                             : std::min(block_, call_.count - std::min(call_.count, rank * block_));
    return std::min(most, whole - std::min(whole, first));
  }

  [[nodiscard]] KernelArguments towards(CUdeviceptr target, size_t bytes) const {
    KernelArguments arguments{resources_.kernel_terms(workspace_, call_.number)};
    arguments.divisor = division_.total();
    arguments.bytes = bytes;
    arguments.out[0] = {target, 0};
    return arguments;
  }

  void fold(Subtree subtree, size_t first, size_t length, CUdeviceptr target) const {
    if (length == 0) return;
    KernelArguments arguments = towards(target, length * call_.element_size());
    arguments.wide_output = partial_type_ != call_.type;
    const bool has_pointers = call_.parts.source == Parts::behind_pointers;
    const CUdeviceptr rows = has_pointers ? 0 : find_allocation(call_.in).address;
    for (int part = subtree.first; part < subtree.end; ++part) {
      const size_t own = part - division_.cuts()[rank_];
      const CUdeviceptr start = has_pointers
                                    ? find_allocation(static_cast<const void* const*>(call_.parts.holder)[own]).address
                                    : rows + own * part_bytes(call_, ranks_);
      arguments.in[arguments.ranks++] = {start + first * call_.element_size(), 0};
    }
    workspace_.kernels().reduce(call_.type, partial_op_, arguments, stream_);
  }

  // The last one divides and rounds.
  void join(std::span<const CUdeviceptr> partials, size_t length, CUdeviceptr target, bool is_last) const {
    if (length == 0) return;
    const unisono_type type = is_last ? out_type_ : partial_type_;
    KernelArguments arguments = towards(target, length * kTypes[type].size);
    if (type != partial_type_) arguments.wide_inputs = UINT64_MAX;
    for (const CUdeviceptr partial : partials) arguments.in[arguments.ranks++] = {partial, 0};
    workspace_.kernels().reduce(type, is_last ? call_.op : partial_op_, arguments, stream_);
  }

  Steps reduce_evenly(size_t first) {
    const size_t length = length_of(rank_, first, piece_);
    const CUdeviceptr folded = folds_into_output() ? output_at(0) : memory_;
    for (size_t block = 0; block < rows_; ++block)
      fold(division_.subtrees_of(rank_).front(), block * block_ + first, length, folded + block * length * partial_);
    const CUdeviceptr result = needs_finish() ? folded + (scatters_ ? rank_ * length * partial_ : 0) : output_at(first);
    const Arguments together{scatters_ ? Collective::reduce_scatter : Collective::all_reduce,
                             pointer_to(folded),
                             pointer_to(result),
                             length,
                             partial_type_,
                             partial_op_};
    co_await step_(together, stream_, length);
    if (needs_finish()) join({&result, 1}, length, output_at(first), true);
  }

  // The rows hold what goes to each rank, then what comes from all, then the results of the joins.
  Steps trade_and_join(size_t first) {
    const std::span<const Subtree> own = division_.subtrees_of(rank_);
    const size_t first_received = division_.most_subtrees() * ranks_;
    const std::vector<size_t> sent(ranks_, own.size() * piece_);
    std::vector<size_t> received(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      received[rank] = division_.subtrees_of(rank).size() * piece_;
      for (size_t index = 0; index < own.size(); ++index)
        fold(own[index], rank * block_ + first, length_of(rank, first, piece_), row(rank * own.size() + index));
    }
    const Arguments trade{.collective = Collective::all_to_allv,
                          .in = pointer_to(row(0)),
                          .out = pointer_to(row(first_received)),
                          .type = partial_type_,
                          .in_blocks = {sent.data()},
                          .out_blocks = {received.data()}};
    co_await step_(trade, stream_, division_.most_subtrees() * piece_);

    const JoinOrder order = division_.order().empty() ? JoinOrder{{0}} : division_.order();
    for (size_t index = 0; index < order.size(); ++index) {
      std::vector<CUdeviceptr> partials;
      for (const int source : order[index]) partials.push_back(row(first_received + source));
      const bool is_last = index + 1 == order.size();
      join(partials, length_of(rank_, first, piece_),
           is_last ? output_at((scatters_ ? 0 : rank_ * block_) + first)
                   : row(first_received + division_.subtrees().size() + index),
           is_last);
    }
  }

  GpuResources& resources_;
  Workspace& workspace_;
  const Call& call_;
  const Division& division_;
  GpuStep step_;
  CUstream stream_;
  int rank_ = resources_.roster.rank;
  int ranks_ = resources_.roster.size();
  bool scatters_ = call_.collective == Collective::reduce_scatter_parts;
  unisono_type out_type_ = unisono_type(call_.parts.terms.out_type);
  unisono_type partial_type_ = partial_type_of(call_.type);
  unisono_op partial_op_ = call_.op == UNISONO_AVERAGE ? UNISONO_SUM : call_.op;
  size_t partial_ = kTypes[partial_type_].size;
  size_t rows_;
  size_t block_;  // Elements.
  size_t piece_;
  CUdeviceptr memory_ = 0;
};

Steps GpuParts::run(const Call& call, const Division& division, GpuStep step) {
  const std::shared_ptr<Workspace> workspace = resources_.workspaces.of_current_context();
  Workspace::Line& line = workspace->collectives;
  CUstream stream = line.enter(call, true);
  Reduction reduction(resources_, *workspace, call, division, std::move(step), stream);
  const std::shared_ptr<ExportableMemory> memory =
      reduction.bytes_needed() != 0 ? memory_.take(reduction.bytes_needed()) : nullptr;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<ExportableMemory> earlier_memory = std::move(in_use_);
  const std::shared_ptr<Event> earlier_use = std::move(last_use_);
  lock.unlock();
  if (earlier_use && earlier_memory != memory) co_await completion_of(earlier_use->get());
  if (earlier_use) wait_on(stream, earlier_use->get());
  // A failure ends these steps, and the memory must stay for the kernels.
  lock.lock();
  in_use_ = memory;
  lock.unlock();
  co_await reduction.run(memory ? memory->address() : 0);
  if (memory) {
    const std::shared_ptr<Event> end = workspace->spares.borrow_event();
    record(end->get(), stream);
    lock.lock();
    last_use_ = end;
    lock.unlock();
  }
  co_await line.leave(call, stream);
  if (call.stream == nullptr) resources_.membership.failure.throw_if_set();
}

void GpuParts::trim() {
  const std::scoped_lock lock(mutex_);
  if (last_use_ && is_complete(last_use_->get())) {
    last_use_ = nullptr;
    in_use_ = nullptr;
  }
  memory_.trim();
}

}  // namespace unisono::impl
