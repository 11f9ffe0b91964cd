#include "paths/cuda/nccl_collectives.h"

namespace unisono::impl {
namespace {

struct NcclReduction {
  NcclType type;
  NcclOp op;
  size_t parts;
  bool exact;  // The order does not show in the result.
};

// Left out is all that would differ by more than the order: NCCL's minimum and maximum drop NaN, and its float8
// saturates.
std::optional<NcclReduction> translate(unisono_type type, unisono_op op) {
  static const std::map<unisono_type, NcclType> integers{
      {UNISONO_INT8, NcclType::int8},     {UNISONO_UINT8, NcclType::uint8}, {UNISONO_INT32, NcclType::int32},
      {UNISONO_UINT32, NcclType::uint32}, {UNISONO_INT64, NcclType::int64}, {UNISONO_UINT64, NcclType::uint64}};
  static const std::map<unisono_type, NcclType> floats{
      {UNISONO_FLOAT16, NcclType::float16},   {UNISONO_BFLOAT16, NcclType::bfloat16},
      {UNISONO_FLOAT32, NcclType::float32},   {UNISONO_FLOAT64, NcclType::float64},
      {UNISONO_COMPLEX64, NcclType::float32}, {UNISONO_COMPLEX128, NcclType::float64}};
  static const std::map<unisono_op, NcclOp> ops{{UNISONO_SUM, NcclOp::sum},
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

}  // namespace

bool nccl_can_do(const Call& call, const Settings& settings) {
  if (call.collective == Collective::broadcast || call.collective == Collective::all_gather) return true;
  if (call.collective != Collective::all_reduce && call.collective != Collective::reduce_scatter &&
      call.collective != Collective::reduce) {
    return false;
  }
  const std::optional<NcclReduction> reduction = translate(call.type, call.op);
  return reduction && (reduction->exact || !settings.reproducible);
}

int enqueue_nccl_collective(const NcclApi& api, const Call& call, CUdeviceptr in, CUdeviceptr out, NcclComm* comm,
                            CUstream stream) {
  if (call.collective == Collective::broadcast) {
    return api.broadcast(in | out, in | out, call.block_bytes(), NcclType::uint8, call.root, comm, stream);
  }
  if (call.collective == Collective::all_gather)
    return api.all_gather(in, out, call.block_bytes(), NcclType::uint8, comm, stream);
  const auto [type, op, parts, exact] =
      translate(call.type, call.op).value();  // NOLINT(bugprone-unchecked-optional-access)
  if (call.collective == Collective::reduce)
    return api.reduce(in, out, call.count * parts, type, op, call.root, comm, stream);
  const auto function = call.collective == Collective::all_reduce ? api.all_reduce : api.reduce_scatter;
  return function(in, out, call.count * parts, type, op, comm, stream);
}

}  // namespace unisono::impl
