// torch.distributed's calls, each turned into a batch.
#pragma once

#include "group.h"
#include "sparse.h"

namespace unisono::pytorch {

class Calls : public Group {
  using OpType = c10d::OpType;
  using TensorLists = std::vector<Tensors>;

 public:
  using Group::Group;

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    Batch batch;
    const at::Tensor& data = only(tensors);
    batch.add(bind(unisono_broadcast, batch.output(data, true), count_of(data), element_of(data).type,
                   int(options.rootRank)));
    return run(OpType::BROADCAST, batch, options);
  }

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    if (!only(tensors).is_sparse()) return all_reduce_each(tensors, options);
    Batch batch;
    batch.results = tensors;
    batch.add(
        [data = tensors.front(), op = batch.op_for(options.reduceOp, tensors.front())](
            unisono_comm* comm, const unisono_options* given) { return all_reduce_sparse(comm, data, op, given); });
    // Each of its steps needs the result of the one before, so it blocks.
    return launch(OpType::_ALLREDUCE_SPARSE, std::move(batch), false, options.timeout);
  }

  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }

  WorkPointer allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return all_reduce_each(tensors, options);
  }

  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    Batch batch;
    const at::Tensor& data = only(tensors);
    void* const buffer = batch.output(data, true);
    batch.add(bind(unisono_reduce, buffer, buffer, count_of(data), element_of(data).type,
                   batch.op_for(options.reduceOp, data), int(options.rootRank)));
    return run(OpType::REDUCE, batch, options);
  }

  WorkPointer allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    Batch batch;
    add_all_gather(batch, only(outputs), only(inputs));
    return run(OpType::ALLGATHER, batch, options);
  }

  // outputs[rank][i] is that rank's inputs[i].
  WorkPointer allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                  const c10d::AllgatherOptions& options) override {
    Batch batch;
    for (size_t index = 0; index < inputs.size(); ++index) {
      Tensors column;
      for (const Tensors& row : outputs) column.push_back(row.at(index));
      add_all_gather(batch, column, inputs[index]);
    }
    return run(OpType::ALLGATHER_COALESCED, batch, options);
  }

  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }

  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override {
    Batch batch;
    for (size_t index = 0; const at::Tensor& input : inputs) {
      const at::Tensor& output = outputs.at(index++);
      require_length("output", output, input.numel() * size_);
      batch.add(
          bind(unisono_all_gather, batch.input(input), batch.output(output), count_of(input), element_of(input).type));
    }
    return run(OpType::_ALLGATHER_BASE, batch, options);
  }

  WorkPointer reduce_scatter(Tensors& outputs, TensorLists& inputs,
                             const c10d::ReduceScatterOptions& options) override {
    Batch batch;
    const at::Tensor& output = only(outputs);
    const Tensors& blocks = one_per_rank(only(inputs));
    require_length("output", output, blocks[rank_].numel());
    batch.add(bind(unisono_reduce_scatterv, batch.input(blocks), counts_of(blocks), nullptr, batch.output(output),
                   element_of(output).type, batch.op_for(options.reduceOp, output)));
    return run(OpType::REDUCE_SCATTER, batch, options);
  }

  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }

  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override {
    Batch batch;
    for (size_t index = 0; const at::Tensor& output : outputs) {
      const at::Tensor& input = inputs.at(index++);
      require_length("input", input, output.numel() * size_);
      batch.add(bind(unisono_reduce_scatter, batch.input(input), batch.output(output), count_of(output),
                     element_of(output).type, batch.op_for(options.reduceOp, output)));
    }
    return run(OpType::_REDUCE_SCATTER_BASE, batch, options);
  }

  WorkPointer gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    Batch batch;
    const at::Tensor& input = only(inputs);
    const bool is_root = rank_ == options.rootRank;
    const Tensors blocks = is_root ? one_per_rank(only(outputs)) : Tensors();
    batch.add(bind(unisono_gatherv, batch.input(input), count_of(input), is_root ? batch.output(blocks) : nullptr,
                   counts_of(blocks), nullptr, element_of(input).type, int(options.rootRank)));
    return run(OpType::GATHER, batch, options);
  }

  // Newer PyTorch has this. It is no override in 2.11.
  WorkPointer gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) {  // NOLINT
    Batch batch;
    const bool is_root = rank_ == options.rootRank;
    if (is_root) require_length("output", output, input.numel() * size_);
    batch.add(bind(unisono_gather, batch.input(input), is_root ? batch.output(output) : nullptr, count_of(input),
                   element_of(input).type, int(options.rootRank)));
    return run(OpType::GATHER, batch, options);
  }

  WorkPointer scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) override {
    Batch batch;
    const at::Tensor& output = only(outputs);
    const bool is_root = rank_ == options.rootRank;
    const Tensors blocks = is_root ? one_per_rank(only(inputs)) : Tensors();
    batch.add(bind(unisono_scatterv, is_root ? batch.input(blocks) : nullptr, counts_of(blocks), nullptr,
                   batch.output(output), count_of(output), element_of(output).type, int(options.rootRank)));
    return run(OpType::SCATTER, batch, options);
  }

  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                            std::vector<int64_t>& input_splits, const c10d::AllToAllOptions& options) override {
    Batch batch;
    const std::vector<size_t> out_counts = counts_from_splits(output, output_splits);
    const std::vector<size_t> in_counts = counts_from_splits(input, input_splits);
    const unisono_type type = element_of(input).type;
    if (output_splits.empty() && input_splits.empty()) {
      require_length("output", output, input.numel());
      batch.add(bind(unisono_all_to_all, batch.input(input), batch.output(output), in_counts.front(), type));
    } else {
      batch.add(bind(unisono_all_to_allv, batch.input(input), in_counts, nullptr, batch.output(output), out_counts,
                     nullptr, type));
    }
    return run(OpType::ALLTOALL_BASE, batch, options);
  }

  WorkPointer alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    Batch batch;
    one_per_rank(inputs);
    one_per_rank(outputs);
    batch.add(bind(unisono_all_to_allv, batch.input(inputs), counts_of(inputs), nullptr, batch.output(outputs),
                   counts_of(outputs), nullptr, element_of(inputs.front()).type));
    return run(OpType::ALLTOALL, batch, options);
  }

  WorkPointer send(Tensors& tensors, int peer, int tag) override {
    Batch batch;
    const at::Tensor& data = only(tensors);
    batch.link = {peer, true};
    batch.add(bind(unisono_send, batch.input(data), count_of(data), element_of(data).type, peer, tag));
    return launch(OpType::SEND, std::move(batch), true, c10d::kUnsetTimeout);
  }

  WorkPointer recv(Tensors& tensors, int peer, int tag) override {
    return receive(OpType::RECV, only(tensors), peer, tag);
  }

  WorkPointer recvAnysource(Tensors& tensors, int tag) override {
    return receive(OpType::RECVANYSOURCE, only(tensors), UNISONO_ANY_SOURCE, tag);
  }

  WorkPointer barrier(const c10d::BarrierOptions& options) override {
    wait_for_streams(options.device);
    Batch batch;
    batch.add(bind(unisono_barrier));
    return run(OpType::BARRIER, batch, options);
  }

  // Every timeout names all ranks that are missing.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    Batch batch;
    batch.add(bind(unisono_barrier));
    launch(OpType::BARRIER, std::move(batch), false, options.timeout);
  }

 private:
  // A function of unisono.h, with all but its first and last arguments. A vector stands for an array.
  template <class Function, class... Arguments>
  static Batch::Call bind(Function* function, Arguments... arguments) {
    return [function, ... arguments = std::move(arguments)](unisono_comm* comm, const unisono_options* options) {
      return function(comm, unwrap(arguments)..., options);
    };
  }
  static const size_t* unwrap(const std::vector<size_t>& counts) { return counts.data(); }
  template <class T>
  static T unwrap(T value) {
    return value;
  }

  template <class CallOptions>
  WorkPointer run(OpType type, Batch& batch, const CallOptions& options) {
    return launch(type, std::move(batch), options.asyncOp, options.timeout);
  }

  template <class T>
  static const T& only(const std::vector<T>& list) {
    TORCH_CHECK_VALUE(list.size() == 1, "unisono: expected one tensor or list per rank, but got ", list.size());
    return list.front();
  }

  const Tensors& one_per_rank(const Tensors& list) const {  // NOLINT(modernize-use-nodiscard)
    TORCH_CHECK_VALUE(std::ssize(list) == size_, "unisono: a list has ", list.size(), " tensors, but there are ", size_,
                      " ranks");
    return list;  // NOLINT(bugprone-return-const-ref-from-parameter)
  }

  static void require_length(const char* name, const at::Tensor& tensor, int64_t needed) {
    TORCH_CHECK_VALUE(tensor.numel() == needed, "unisono: the ", name, " has ", tensor.numel(),
                      " elements, but the call needs ", needed);
  }

  [[nodiscard]] std::vector<size_t> counts_from_splits(const at::Tensor& tensor,
                                                       const std::vector<int64_t>& splits) const {
    c10d::checkSplitSizes(splits, tensor, size_);
    const size_t row = count_of(tensor) / std::max<int64_t>(1, tensor.size(0));
    std::vector<size_t> counts(size_, count_of(tensor) / size_);
    std::ranges::transform(splits, counts.begin(), [&](int64_t rows) { return rows * row; });
    return counts;
  }

  // As with Gloo, a buffer on the host may be longer than the message, and the rest of it stays as it is.
  WorkPointer receive(OpType type, const at::Tensor& data, int peer, int tag) {
    Batch batch;
    batch.link = {peer, false};
    if (data.is_cpu()) {
      Batch::Receipt& receipt = *batch.receipts.emplace_back(std::make_unique<Batch::Receipt>());
      batch.add(bind(unisono_receive_from, batch.output(data, true), count_of(data), element_of(data).type, peer, tag,
                     &receipt.source, &receipt.count));
    } else {
      batch.add(bind(unisono_receive, batch.output(data), count_of(data), element_of(data).type, peer, tag));
    }
    return launch(type, std::move(batch), true, c10d::kUnsetTimeout);
  }

  WorkPointer all_reduce_each(const Tensors& tensors, const c10d::AllreduceOptions& options) {
    Batch batch;
    for (const at::Tensor& data : tensors) {
      void* const buffer = batch.output(data, true);
      batch.add(bind(unisono_all_reduce, buffer, buffer, count_of(data), element_of(data).type,
                     batch.op_for(options.reduceOp, data)));
    }
    return run(OpType::ALLREDUCE, batch, options);
  }

  // Lists of equal tensors take the faster call. All ranks have the same lengths, and so choose alike.
  void add_all_gather(Batch& batch, const Tensors& blocks, const at::Tensor& input) const {
    require_length("input", input, one_per_rank(blocks)[rank_].numel());
    const std::vector<size_t> counts = counts_of(blocks);
    const void* const in = batch.input(input);
    void* const out = batch.output(blocks);
    const unisono_type type = element_of(input).type;
    batch.add(std::ranges::count(counts, counts.front()) == size_
                  ? bind(unisono_all_gather, in, out, counts.front(), type)
                  : bind(unisono_all_gatherv, in, out, counts, nullptr, type));
  }
};

}  // namespace unisono::pytorch
