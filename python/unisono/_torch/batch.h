// What one torch.distributed call, or a coalesced run of them, asks of Unisono.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "communicator.h"

namespace unisono::pytorch {

using Tensors = std::vector<at::Tensor>;

struct Element {
  unisono_type type;
  size_t parts = 1;  // A type that Unisono lacks travels as so many bytes.
};

inline std::optional<unisono_type> type_of(const at::Tensor& tensor) {
  using Type = at::ScalarType;
  constexpr std::array kInOrder{
      Type::Char,          Type::Byte,        Type::Short, Type::UInt16,       Type::Int,          Type::UInt32,
      Type::Long,          Type::UInt64,      Type::Half,  Type::BFloat16,     Type::Float,        Type::Double,
      Type::Float8_e4m3fn, Type::Float8_e5m2, Type::Bool,  Type::ComplexFloat, Type::ComplexDouble};
  const auto* const found = std::ranges::find(kInOrder, tensor.scalar_type());
  return found != kInOrder.end() ? std::optional(unisono_type(found - kInOrder.begin())) : std::nullopt;
}

inline Element element_of(const at::Tensor& tensor) {
  const std::optional<unisono_type> type = type_of(tensor);
  return type ? Element{*type} : Element{UNISONO_UINT8, size_t(tensor.element_size())};
}

inline unisono_type reducible_type_of(const at::Tensor& tensor) {
  const std::optional<unisono_type> type = type_of(tensor);
  TORCH_CHECK_TYPE(type, "unisono: cannot reduce tensors of type ", tensor.scalar_type());
  return *type;
}

// Whether the tensor's memory holds its values, in order.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

inline size_t count_of(const at::Tensor& tensor) { return tensor.numel() * element_of(tensor).parts; }

inline std::vector<size_t> counts_of(const Tensors& tensors) {
  std::vector<size_t> counts(tensors.size());
  std::ranges::transform(tensors, counts.begin(), count_of);
  return counts;
}

// A tensor that Unisono cannot use as it lies passes through a contiguous one.
class Batch {
 public:
  using Call = std::function<unisono_status(unisono_comm* comm, const unisono_options* options)>;

  static constexpr std::pair<int, bool> kSeveralLinks{-1, true};

  // What Unisono reports on a message. It is written when that arrives, and so must not move.
  struct Receipt {
    int source = -1;
    size_t count = 0;
  };

  const void* input(const at::Tensor& tensor) {
    show(tensor);
    return use(admit(tensor) ? tensor : plain_copy(tensor));
  }

  void* output(const at::Tensor& tensor, bool is_read_too = false) {
    results.push_back(tensor);
    if (is_read_too) show(tensor);
    if (admit(tensor)) return use(tensor);
    return use(copies_back_
                   .emplace_back(tensor, is_read_too ? plain_copy(tensor) : at::empty(tensor.sizes(), tensor.options()))
                   .second);
  }

  // A list of tensors as the blocks of one buffer.
  const void* input(const Tensors& tensors) {
    const c10::InferenceMode untracked;
    Tensors flat;
    for (const at::Tensor& tensor : tensors) {
      show(tensor);
      flat.push_back(admit(tensor) ? tensor.view(-1) : plain_copy(tensor).view(-1));
    }
    return use(at::cat(flat));
  }

  void* output(const Tensors& tensors) {
    int64_t total = 0;
    for (const at::Tensor& tensor : tensors) {
      admit(tensor);
      total += tensor.numel();
    }
    const at::Tensor flat = at::empty({total}, tensors.at(0).options());
    for (int64_t start = 0; const at::Tensor& tensor : tensors) {
      results.push_back(tensor);
      copies_back_.emplace_back(tensor, flat.narrow(0, start, tensor.numel()).view(tensor.sizes()));
      start += tensor.numel();
    }
    return use(flat);
  }

  unisono_op op_for(const c10d::ReduceOp& op, const at::Tensor& tensor) {
    const unisono_type type = reducible_type_of(tensor);
    constexpr std::array kInOrder{UNISONO_SUM, UNISONO_AVERAGE,     UNISONO_PRODUCT,    UNISONO_MIN,
                                  UNISONO_MAX, UNISONO_BITWISE_AND, UNISONO_BITWISE_OR, UNISONO_BITWISE_XOR};
    if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return kInOrder.at(op.op_);
    const auto& given = static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
    TORCH_CHECK_TYPE(tensor.is_floating_point(), "unisono: PREMUL_SUM needs floating-point tensors");
    const at::Tensor factor =
        (given.tensor_factor.defined() ? given.tensor_factor : at::scalar_tensor(given.double_factor, at::kDouble))
            .to(at::kCPU, tensor.scalar_type());
    unisono_op scaled{};
    throw_if_failed(unisono_op_create_scaled_sum(factor.const_data_ptr(), type, &scaled));
    operators_.emplace_back(nullptr, [scaled](void* /*nothing*/) { unisono_op_destroy(scaled); });
    return scaled;
  }

  // The tensors of one call share a type. Those of the next need not.
  void add(Call call) {
    calls.push_back(std::move(call));
    type_.reset();
  }

  void absorb(Batch&& other) {
    if (other.device) place_on(*other.device);
    const auto take = [](auto& to, auto& from) { std::ranges::move(from, std::back_inserter(to)); };
    take(calls, other.calls);
    take(used, other.used);
    take(results, other.results);
    take(receipts, other.receipts);
    take(shown, other.shown);
    take(copies_back_, other.copies_back_);
    take(operators_, other.operators_);
    if (other.link) link = link.value_or(*other.link) == *other.link ? *other.link : kSeveralLinks;
  }

  [[nodiscard]] unisono_status run(unisono_comm* comm, const unisono_options& options) const {
    for (const Call& call : calls) {
      if (const unisono_status status = call(comm, &options); status != UNISONO_OK) return status;
    }
    return UNISONO_OK;
  }

  void copy_back() const {
    if (copies_back_.empty()) return;
    const c10::InferenceMode untracked;
    for (const auto& [own, plain] : copies_back_) own.copy_(plain);
  }

  bool is_profiled = at::hasCallbacks();
  bool is_group = false;  // Even if it has only one call.
  std::optional<at::Device> device;
  std::optional<std::pair<int, bool>> link;  // Of a message: the peer, and whether this rank sends.
  std::vector<Call> calls;
  Tensors used;
  Tensors results;
  std::vector<std::unique_ptr<Receipt>> receipts;
  Tensors shown;  // To a profiler, as the call's inputs.

 private:
  void show(const at::Tensor& tensor) {
    if (is_profiled) shown.push_back(tensor);
  }

  static at::Tensor plain_copy(const at::Tensor& tensor) {
    const c10::InferenceMode untracked;
    return tensor.clone(at::MemoryFormat::Contiguous);
  }

  void place_on(at::Device place) {
    TORCH_CHECK_VALUE(device.value_or(place) == place, "unisono: one call has tensors on ", *device, " and on ", place);
    device = place;
  }

  // Returns whether the tensor can be used as it lies.
  bool admit(const at::Tensor& tensor) {
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
                      "unisono: this call takes no sparse, nested or quantized tensors. Pass a dense one.");
    TORCH_CHECK_TYPE(type_.value_or(tensor.scalar_type()) == tensor.scalar_type(),
                     "unisono: one call has tensors of type ", *type_, " and of type ", tensor.scalar_type());
    type_ = tensor.scalar_type();
    place_on(tensor.device());
    used.push_back(tensor);
    return is_plain(tensor);
  }

  void* use(const at::Tensor& tensor) {
    if (!tensor.is_same(used.back())) used.push_back(tensor);
    return tensor.data_ptr();
  }

  std::optional<at::ScalarType> type_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_back_;
  std::vector<std::shared_ptr<void>> operators_;
};

}  // namespace unisono::pytorch
