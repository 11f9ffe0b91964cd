#include "route/nccl_abilities.h"

#include <map>

namespace unisono::impl {

// Left out is all that would differ by more than the order: NCCL's minimum and maximum drop NaN, and its float8
// saturates.
std::optional<NcclReduction> nccl_reduction(unisono_type type, unisono_op op) {
  // Never destroyed, since a program may make calls while it exits.
  static const auto& integers = *new std::map<unisono_type, NcclType>{
      {UNISONO_INT8, NcclType::int8},     {UNISONO_UINT8, NcclType::uint8}, {UNISONO_INT32, NcclType::int32},
      {UNISONO_UINT32, NcclType::uint32}, {UNISONO_INT64, NcclType::int64}, {UNISONO_UINT64, NcclType::uint64}};
  static const auto& floats = *new std::map<unisono_type, NcclType>{
      {UNISONO_FLOAT16, NcclType::float16},   {UNISONO_BFLOAT16, NcclType::bfloat16},
      {UNISONO_FLOAT32, NcclType::float32},   {UNISONO_FLOAT64, NcclType::float64},
      {UNISONO_COMPLEX64, NcclType::float32}, {UNISONO_COMPLEX128, NcclType::float64}};
  static const auto& ops = *new std::map<unisono_op, NcclOp>{{UNISONO_SUM, NcclOp::sum},
                                                             {UNISONO_PRODUCT, NcclOp::product},
                                                             {UNISONO_MIN, NcclOp::min},
                                                             {UNISONO_MAX, NcclOp::max},
                                                             {UNISONO_AVERAGE, NcclOp::average}};
  if (!ops.contains(op)) return std::nullopt;
  if (integers.contains(type) && op != UNISONO_AVERAGE) return NcclReduction{integers.at(type), ops.at(op), 1, true};
  const bool is_complex = kTypes[type].ops == kComplexOps;
  if (!floats.contains(type) || op == UNISONO_MIN || op == UNISONO_MAX || (is_complex && op == UNISONO_PRODUCT)) {
    return std::nullopt;
  }
  return NcclReduction{floats.at(type), ops.at(op), is_complex ? 2U : 1U, false};
}

bool nccl_can_do(const Signature& signature, int ranks, bool reproducible) {
  if (signature.collective == Collective::broadcast || signature.collective == Collective::all_gather) return true;
  if (signature.collective != Collective::all_reduce && signature.collective != Collective::reduce_scatter &&
      signature.collective != Collective::reduce) {
    return false;
  }
  const std::optional<NcclReduction> reduction = nccl_reduction(unisono_type(signature.type), unisono_op(signature.op));
  // Two ranks have only one order. NCCL's average divides before it adds.
  return reduction && (reduction->exact || !reproducible || (ranks == 2 && reduction->op != NcclOp::average));
}

}  // namespace unisono::impl
