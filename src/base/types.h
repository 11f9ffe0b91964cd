// Names, sizes and legal pairs of element types and operators. Their arithmetic is in reduce/.
#pragma once

#include <unisono/unisono.h>

#include <array>

namespace unisono::impl {

constexpr unsigned op_bit(unisono_op op) { return 1U << unsigned(op); }

inline constexpr unsigned kComplexOps = op_bit(UNISONO_SUM) | op_bit(UNISONO_PRODUCT) | op_bit(UNISONO_AVERAGE);
inline constexpr unsigned kFloatOps = kComplexOps | op_bit(UNISONO_MIN) | op_bit(UNISONO_MAX);
inline constexpr unsigned kIntegerOps = kFloatOps | op_bit(UNISONO_LOGICAL_AND) | op_bit(UNISONO_LOGICAL_OR) |
                                        op_bit(UNISONO_LOGICAL_XOR) | op_bit(UNISONO_BITWISE_AND) |
                                        op_bit(UNISONO_BITWISE_OR) | op_bit(UNISONO_BITWISE_XOR);
inline constexpr unsigned kBoolOps = kIntegerOps & ~op_bit(UNISONO_AVERAGE);
inline constexpr unsigned kIndexedOps = op_bit(UNISONO_MINLOC) | op_bit(UNISONO_MAXLOC);

struct TypeInfo {
  const char* name;
  size_t size;
  size_t alignment;
  unsigned ops;
};

// Indexed by unisono_type.
inline constexpr std::array<TypeInfo, 21> kTypes{{
    {"int8", 1, 1, kIntegerOps},
    {"uint8", 1, 1, kIntegerOps},
    {"int16", 2, 2, kIntegerOps},
    {"uint16", 2, 2, kIntegerOps},
    {"int32", 4, 4, kIntegerOps},
    {"uint32", 4, 4, kIntegerOps},
    {"int64", 8, 8, kIntegerOps},
    {"uint64", 8, 8, kIntegerOps},
    {"float16", 2, 2, kFloatOps},
    {"bfloat16", 2, 2, kFloatOps},
    {"float32", 4, 4, kFloatOps},
    {"float64", 8, 8, kFloatOps},
    {"float8_e4m3", 1, 1, kFloatOps},
    {"float8_e5m2", 1, 1, kFloatOps},
    {"bool", 1, 1, kBoolOps},
    {"complex64", 8, 4, kComplexOps},
    {"complex128", 16, 8, kComplexOps},
    {"float32_indexed", 8, 4, kIndexedOps},
    {"float64_indexed", 16, 8, kIndexedOps},
    {"int32_indexed", 8, 4, kIndexedOps},
    {"int64_indexed", 16, 8, kIndexedOps},
}};

// Indexed by unisono_op.
inline constexpr std::array<const char*, 13> kOpNames{
    "sum",         "product",     "min",        "max",         "average", "logical_and", "logical_or",
    "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor", "minloc",  "maxloc"};

constexpr bool is_type(unisono_type type) { return unsigned(type) < kTypes.size(); }
constexpr bool is_builtin(unisono_op op) { return unsigned(op) < kOpNames.size(); }
constexpr bool has_op(unisono_type type, unisono_op op) { return (kTypes[type].ops & op_bit(op)) != 0; }

// Bytes per element of a partial result.
constexpr size_t partial_size(unisono_type type) {
  const bool narrow = kTypes[type].ops == kFloatOps && kTypes[type].size < sizeof(float);
  return narrow ? sizeof(float) : kTypes[type].size;
}

}  // namespace unisono::impl
