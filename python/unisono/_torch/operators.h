// torch.ops.unisono: an all-reduce on host memory that torch.compile can trace. It goes straight to the communicator,
// past the process group's dispatch, hooks and works.
#pragma once

#include <torch/library.h>

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "group.h"

namespace unisono::pytorch {

inline unisono_op op_named(std::string_view name) {
  // The names of PyTorch's functional collectives, in the order of unisono_op.
  constexpr std::array<std::string_view, 5> kNames{"sum", "product", "min", "max", "avg"};
  const auto is_same = [](char given, char known) { return std::tolower(static_cast<unsigned char>(given)) == known; };
  const auto* const found =
      std::ranges::find_if(kNames, [&](auto known) { return std::ranges::equal(name, known, is_same); });
  TORCH_CHECK_VALUE(found != kNames.end(), "unisono: the operator is \"", name,
                    "\", but must be sum, avg, product, min or max");
  return unisono_op(found - kNames.begin());
}

inline void refuse_gradients(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(
      !tensor.requires_grad() || !at::GradMode::is_enabled(),
      "unisono: this all-reduce has no gradient. Call it under torch.no_grad() or torch.inference_mode().");
}

// Both tensors are plain.
inline void all_reduce_into(const at::Tensor& input, const at::Tensor& output, std::string_view op,
                            const std::string& group_name) {
  const c10::intrusive_ptr<c10d::Backend> backend = c10d::resolve_process_group(group_name)->getBackend(at::kCPU);
  auto* const group = dynamic_cast<Group*>(backend.get());
  if (group == nullptr) {
    // Another backend, or one that TORCH_DISTRIBUTED_DEBUG has wrapped.
    constexpr std::array kInOrder{c10d::ReduceOp::SUM, c10d::ReduceOp::PRODUCT, c10d::ReduceOp::MIN,
                                  c10d::ReduceOp::MAX, c10d::ReduceOp::AVG};
    c10d::AllreduceOptions options;
    options.reduceOp = kInOrder.at(op_named(op));
    Tensors data{output.copy_(input)};
    return static_cast<void>(backend->allreduce(data, options)->wait());
  }
  group->run_on_host([&, type = reducible_type_of(input), op = op_named(op)](unisono_comm* comm, const auto* options) {
    return unisono_all_reduce(comm, input.const_data_ptr(), output.data_ptr(), input.numel(), type, op, options);
  });
}

inline at::Tensor empty_result(const at::Tensor& input, std::string_view /*op*/, const std::string& /*group_name*/) {
  refuse_gradients(input);
  return at::empty_symint(input.sym_sizes(), input.options());
}

inline at::Tensor all_reduce(const at::Tensor& input, std::string_view op, const std::string& group_name) {
  at::Tensor output = empty_result(input, op, group_name);
  all_reduce_into(is_plain(input) ? input : input.clone(at::MemoryFormat::Contiguous), output, op, group_name);
  return output;
}

inline void all_reduce_in_place(const at::Tensor& data, std::string_view op, const std::string& group_name) {
  refuse_gradients(data);
  if (is_plain(data)) return all_reduce_into(data, data, op, group_name);
  data.copy_(all_reduce(data, op, group_name));
}

inline void define_operators() {
  // Never destroyed, since the dispatcher may go first.
  auto& library = *new torch::Library(torch::Library::DEF, "unisono", std::nullopt, __FILE__, __LINE__);
  library.def("all_reduce(Tensor input, str op, str group_name) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("all_reduce_(Tensor(a!) data, str op, str group_name) -> ()", {at::Tag::pt2_compliant_tag});
  library.impl("all_reduce", c10::DispatchKey::CPU, TORCH_FN(all_reduce));
  library.impl("all_reduce", c10::DispatchKey::Meta, TORCH_FN(empty_result));
  library.impl("all_reduce_", c10::DispatchKey::CPU, TORCH_FN(all_reduce_in_place));
  library.impl(
      "all_reduce_", c10::DispatchKey::Meta,
      [](const at::Tensor& data, std::string_view /*op*/, const std::string& /*name*/) { refuse_gradients(data); });
  for (const char* name : {"all_reduce", "all_reduce_"})
    library.impl(name, c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace unisono::pytorch
