// Which calls NCCL's own collectives can stand in for.
#pragma once

#include "base/call.h"

namespace unisono::impl {

// As in NCCL's C ABI.
enum class NcclType : int { int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16 };
enum class NcclOp : int { sum, product, max, min, average };

struct NcclReduction {
  NcclType type;
  NcclOp op;
  size_t parts;  // Of each element.
  bool exact;    // The order does not show in the result.
};

std::optional<NcclReduction> nccl_reduction(unisono_type type, unisono_op op);

// Whether NCCL has such a call, and it gives the bits that the settings ask for.
bool nccl_can_do(const Signature& signature, int ranks, bool reproducible);

}  // namespace unisono::impl
