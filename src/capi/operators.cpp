#include "capi/submit.h"
#include "comm/arguments.h"

namespace unisono::impl {
namespace {

// Numbers are never used twice, so a destroyed operator stays an error.
class Registry {
 public:
  static Registry& of_this_process() {
    static auto* const registry = new Registry;  // Never destroyed: operators may outlive static objects.
    return *registry;
  }

  unisono_op add(const CustomOp& op) {
    const std::scoped_lock lock(mutex_);
    if (next_ == INT_MAX) fail(UNISONO_OUT_OF_MEMORY, "the numbers for operators are used up");
    ops_[next_] = op;
    return unisono_op(next_++);
  }

  CustomOp find(unisono_op op, bool remove) {
    const std::scoped_lock lock(mutex_);
    const auto found = ops_.find(op);
    if (found == ops_.end())
      fail(UNISONO_INVALID_ARGUMENT, "{} is not an operator{}", int(op),
           is_builtin(op) ? " that can be destroyed" : "");
    return remove ? ops_.extract(found).mapped() : found->second;
  }

 private:
  std::mutex mutex_;
  std::map<int, CustomOp> ops_;
  int next_ = 1024;
};

}  // namespace

void resolve_op(Call& call, CustomOp& storage) {
  if (is_builtin(call.op)) return;
  storage = Registry::of_this_process().find(call.op, false);
  call.custom = &storage;
}

}  // namespace unisono::impl

using namespace unisono::impl;

unisono_status unisono_op_create(unisono_op_function function, void* context, size_t item_size, unisono_op* op) {
  return guarded(__func__, [&] {
    if (function == nullptr) fail(UNISONO_INVALID_ARGUMENT, "the function is null");
    unisono_op& result = required(op, "op");
    result = Registry::of_this_process().add({function, context, item_size});
  });
}

unisono_status unisono_op_create_scaled_sum(const void* factor, unisono_type type, unisono_op* op) {
  return guarded(__func__, [&] {
    if (!is_type(type) || !has_op(type, UNISONO_AVERAGE))
      fail(UNISONO_INVALID_ARGUMENT, "a scaled sum needs a type of numbers");
    CustomOp custom{.factor_type = type};
    std::memcpy(custom.factor.data(), &required(static_cast<const std::byte*>(factor), "the factor"),
                kTypes[type].size);
    unisono_op& result = required(op, "op");
    result = Registry::of_this_process().add(custom);
  });
}

unisono_status unisono_op_destroy(unisono_op op) {
  return guarded(__func__, [&] { Registry::of_this_process().find(op, true); });
}

unisono_status unisono_reduce_local(const void* left, void* right, size_t count, unisono_type type, unisono_op op,
                                    const unisono_options* options) {
  return guarded(__func__, [&] {
    const unisono_options chosen = read_options(options);
    if (chosen.request != nullptr) *chosen.request = nullptr;
    Call call({.collective = Collective::all_reduce,
               .in = static_cast<const std::byte*>(left),
               .out = static_cast<std::byte*>(right),
               .count = count,
               .type = type,
               .op = op});
    apply_options(chosen, call);
    CustomOp custom;
    resolve_op(call, custom);
    admit(call, 0, 2);
    if (call.signature.op == kScaledSumCode)
      fail(UNISONO_INVALID_ARGUMENT, "a scaled sum has one factor per rank, and so no local form");
    if (wants_gpu(call)) locate(call, 1);
    if (open_group() != nullptr) fail(UNISONO_INVALID_ARGUMENT, "it cannot be part of a group");
    const auto request = std::make_shared<Request>();
    request->set_local_work([call, custom]() mutable {
      if (call.custom != nullptr) call.custom = &custom;
      call.placement == Placement::host ? reduce_local(call) : reduce_local_on_gpu(call);
    });
    launch(request, chosen);
  });
}
