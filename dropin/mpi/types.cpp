#include "mpi/types.h"

#include <algorithm>

namespace unisono::dropin {
namespace {

enum Family : unsigned { kInteger = 1, kFloat = 2, kComplex = 4, kLogical = 8, kRaw = 16, kPair = 32 };

struct KnownType {
  MPI_Datatype handle;
  unisono_type type;
  Family family;
};

struct KnownOp {
  MPI_Op handle;
  unisono_op op;
  unsigned families;
};

template <class T>
KnownType known(MPI_Datatype handle, Family family = kInteger) {
  return {handle, TypeOf<T>::value, family};
}

// Open MPI's handles are addresses, and so no constants.
const KnownType* find_type(MPI_Datatype handle) {
  static const std::array types{known<float>(MPI_FLOAT, kFloat),
                                known<double>(MPI_DOUBLE, kFloat),
                                known<int>(MPI_INT),
                                known<long>(MPI_LONG),
                                known<std::byte>(MPI_BYTE, kRaw),
                                known<unsigned>(MPI_UNSIGNED),
                                known<unsigned long>(MPI_UNSIGNED_LONG),
                                known<long long>(MPI_LONG_LONG),
                                known<unsigned long long>(MPI_UNSIGNED_LONG_LONG),
                                known<short>(MPI_SHORT),
                                known<unsigned short>(MPI_UNSIGNED_SHORT),
                                known<signed char>(MPI_SIGNED_CHAR),
                                known<unsigned char>(MPI_UNSIGNED_CHAR),
                                known<int8_t>(MPI_INT8_T),
                                known<uint8_t>(MPI_UINT8_T),
                                known<int16_t>(MPI_INT16_T),
                                known<uint16_t>(MPI_UINT16_T),
                                known<int32_t>(MPI_INT32_T),
                                known<uint32_t>(MPI_UINT32_T),
                                known<int64_t>(MPI_INT64_T),
                                known<uint64_t>(MPI_UINT64_T),
                                known<bool>(MPI_C_BOOL, kLogical),
                                known<bool>(MPI_CXX_BOOL, kLogical),
                                known<std::complex<float>>(MPI_C_FLOAT_COMPLEX, kComplex),
                                known<std::complex<double>>(MPI_C_DOUBLE_COMPLEX, kComplex),
                                known<std::complex<float>>(MPI_CXX_FLOAT_COMPLEX, kComplex),
                                known<std::complex<double>>(MPI_CXX_DOUBLE_COMPLEX, kComplex),
                                known<Indexed<float>>(MPI_FLOAT_INT, kPair),
                                known<Indexed<double>>(MPI_DOUBLE_INT, kPair),
                                known<Indexed<int>>(MPI_2INT, kPair),
                                known<Indexed<long>>(MPI_LONG_INT, kPair)};
  const auto* const found = std::ranges::find(types, handle, &KnownType::handle);
  return found != types.end() && handle != MPI_DATATYPE_NULL ? found : nullptr;
}

int combiner_of(MPI_Datatype type) {
  std::array<int, 3> lengths{};
  int combiner = 0;
  require(PMPI_Type_get_envelope(type, lengths.data(), &lengths[1], &lengths[2], &combiner));
  return combiner;
}

// Other derived types may put their parts in any order, even without gaps.
bool keeps_order(MPI_Datatype type) {
  const int combiner = combiner_of(type);
  if (combiner != MPI_COMBINER_CONTIGUOUS && combiner != MPI_COMBINER_DUP) return combiner == MPI_COMBINER_NAMED;
  int count = 0;
  MPI_Aint unused = 0;
  MPI_Datatype part = MPI_DATATYPE_NULL;
  require(PMPI_Type_get_contents(type, 1, 0, 1, &count, &unused, &part));
  const bool result = keeps_order(part);
  if (combiner_of(part) != MPI_COMBINER_NAMED) require(PMPI_Type_free(&part));
  return result;
}

}  // namespace

std::optional<Reduction> reduction_for(MPI_Datatype type, MPI_Op op) {
  static const std::array ops{KnownOp{MPI_SUM, UNISONO_SUM, kInteger | kFloat | kComplex},
                              KnownOp{MPI_MAX, UNISONO_MAX, kInteger | kFloat},
                              KnownOp{MPI_MIN, UNISONO_MIN, kInteger | kFloat},
                              KnownOp{MPI_PROD, UNISONO_PRODUCT, kInteger | kFloat | kComplex},
                              KnownOp{MPI_LAND, UNISONO_LOGICAL_AND, kInteger | kLogical},
                              KnownOp{MPI_LOR, UNISONO_LOGICAL_OR, kInteger | kLogical},
                              KnownOp{MPI_LXOR, UNISONO_LOGICAL_XOR, kInteger | kLogical},
                              KnownOp{MPI_BAND, UNISONO_BITWISE_AND, kInteger | kRaw},
                              KnownOp{MPI_BOR, UNISONO_BITWISE_OR, kInteger | kRaw},
                              KnownOp{MPI_BXOR, UNISONO_BITWISE_XOR, kInteger | kRaw},
                              KnownOp{MPI_MINLOC, UNISONO_MINLOC, kPair},
                              KnownOp{MPI_MAXLOC, UNISONO_MAXLOC, kPair}};
  const KnownType* const element = find_type(type);
  const auto* const found = std::ranges::find(ops, op, &KnownOp::handle);
  if (element == nullptr || found == ops.end() || (found->families & element->family) == 0) return std::nullopt;
  return Reduction{element->type, found->op};
}

Shape::Shape(MPI_Datatype type) {
  const KnownType* const element = find_type(type);
  if (element != nullptr && element->family != kPair) {
    size = extent = reach = MPI_Count(unisono_type_size(element->type));
    return;
  }
  MPI_Count lower_bound = 0;
  require(PMPI_Type_size_x(type, &size));
  require(PMPI_Type_get_extent_x(type, &lower_bound, &extent));
  require(PMPI_Type_get_true_extent_x(type, &first, &reach));
  is_dense = size == extent && size == reach && first == 0 && keeps_order(type);
}

}  // namespace unisono::dropin
