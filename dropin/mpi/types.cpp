#include "mpi/types.h"

#include <algorithm>
#include <cstring>

namespace unisono::dropin {
namespace {

enum Family : unsigned {
  kInteger = 1,
  kFloat = 2,
  kComplex = 4,
  kLogical = 8,
  kRaw = 16,
  kPair = 32,
  kFortranInteger = 64,
  kFortranLogical = 128,
  kText = 256
};

struct KnownType {
  MPI_Datatype handle;
  unisono_type type;
  Family family;
  uint8_t size;
  uint8_t extent;
  uint8_t alignment;
  bool has_default_kind = false;                     // Of Fortran, whose size the MPI's builder has chosen.
  unisono_op (*locator)(bool finds_most) = nullptr;  // For MINLOC and MAXLOC, in place of Unisono's.
};

struct KnownOp {
  MPI_Op handle;
  unisono_op op;
  unsigned families;
};

// On packed pairs. Unlike Unisono's own operators it takes the two zeros for equal, as MPI does.
template <class Value, class Index, bool kFindsMost>
void locate(const void* left, void* right, size_t count, unisono_type /*type*/, void* /*context*/) {
  struct [[gnu::packed, gnu::may_alias]] Pair {
    Value value;
    Index index;
  };
  for (size_t item = 0; item < count; ++item) {
    const Pair& from = static_cast<const Pair*>(left)[item];
    Pair& to = static_cast<Pair*>(right)[item];
    const bool is_better = kFindsMost ? from.value > to.value : from.value < to.value;
    if (is_better || (from.value == to.value && from.index < to.index)) to = from;
  }
}

template <class Value, class Index>
unisono_op locator(bool finds_most) {
  const auto create = [](unisono_op_function function) {
    unisono_op op{};
    check(unisono_op_create(function, nullptr, sizeof(Value) + sizeof(Index), &op));
    return op;
  };
  static const std::array ops{create(locate<Value, Index, false>), create(locate<Value, Index, true>)};
  return ops.at(finds_most ? 1 : 0);
}

template <class T>
KnownType known(MPI_Datatype handle, Family family = kInteger) {
  return {handle, TypeOf<T>::value, family, sizeof(T), sizeof(T), alignof(T)};
}

template <class Value, class Index>
KnownType known_pair(MPI_Datatype handle) {
  return {handle,
          UNISONO_INT32,
          kPair,
          sizeof(Value) + sizeof(Index),
          sizeof(std::pair<Value, Index>),
          alignof(int32_t),
          false,
          locator<Value, Index>};
}

KnownType of_default_kind(KnownType type) {
  type.has_default_kind = true;
  return type;
}

// Open MPI's handles are addresses, and so no constants.
auto list_known_types() {
  return std::array{known<float>(MPI_FLOAT, kFloat),
                    known<double>(MPI_DOUBLE, kFloat),
                    known<int>(MPI_INT),
                    known<long>(MPI_LONG),
                    known<std::byte>(MPI_BYTE, kRaw),
                    known<std::byte>(MPI_CHAR, kText),
                    known<std::byte>(MPI_CHARACTER, kText),
                    known<std::byte>(MPI_PACKED, kText),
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
                    known<MPI_Aint>(MPI_AINT, kFortranInteger),
                    known<MPI_Offset>(MPI_OFFSET, kFortranInteger),
                    known<MPI_Count>(MPI_COUNT, kFortranInteger),
                    known<bool>(MPI_C_BOOL, kLogical),
                    known<bool>(MPI_CXX_BOOL, kLogical),
                    known<std::complex<float>>(MPI_C_FLOAT_COMPLEX, kComplex),
                    known<std::complex<double>>(MPI_C_DOUBLE_COMPLEX, kComplex),
                    known<std::complex<float>>(MPI_CXX_FLOAT_COMPLEX, kComplex),
                    known<std::complex<double>>(MPI_CXX_DOUBLE_COMPLEX, kComplex),
                    known<Indexed<int>>(MPI_2INT, kPair),
                    known_pair<float, int>(MPI_FLOAT_INT),
                    known_pair<double, int>(MPI_DOUBLE_INT),
                    known_pair<long, int>(MPI_LONG_INT),
#if !defined(OPEN_MPI) || OMPI_HAVE_FORTRAN_INTEGER8
                    known<int8_t>(MPI_INTEGER1, kFortranInteger),
                    known<int16_t>(MPI_INTEGER2, kFortranInteger),
                    known<int32_t>(MPI_INTEGER4, kFortranInteger),
                    known<int64_t>(MPI_INTEGER8, kFortranInteger),
                    known<float>(MPI_REAL4, kFloat),
                    known<double>(MPI_REAL8, kFloat),
                    known<std::complex<float>>(MPI_COMPLEX8, kComplex),
                    known<std::complex<double>>(MPI_COMPLEX16, kComplex),
#endif
                    of_default_kind(known<int32_t>(MPI_INTEGER, kFortranInteger)),
                    of_default_kind(known<int32_t>(MPI_LOGICAL, kFortranLogical)),
                    of_default_kind(known<float>(MPI_REAL, kFloat)),
                    of_default_kind(known<double>(MPI_DOUBLE_PRECISION, kFloat)),
                    of_default_kind(known<std::complex<float>>(MPI_COMPLEX, kComplex)),
                    of_default_kind(known<std::complex<double>>(MPI_DOUBLE_COMPLEX, kComplex)),
                    of_default_kind(known<Indexed<int>>(MPI_2INTEGER, kPair)),
                    of_default_kind(known_pair<float, float>(MPI_2REAL)),
                    of_default_kind(known_pair<double, double>(MPI_2DOUBLE_PRECISION))};
}

// A hash table, so that a type which is not there costs as little as one that is.
class KnownTypes {
 public:
  KnownTypes() {
    for (const KnownType& type : types_) {
      if (type.handle != MPI_DATATYPE_NULL) slots_.at(slot_of(type.handle)) = &type;
    }
  }
  [[nodiscard]] const KnownType* find(MPI_Datatype handle) const { return slots_[slot_of(handle)]; }

 private:
  [[nodiscard]] uint8_t slot_of(MPI_Datatype handle) const {
    auto slot = uint8_t(std::hash<MPI_Datatype>()(handle) * 0x9e3779b97f4a7c15 >> 56);
    while (slots_[slot] != nullptr && slots_[slot]->handle != handle) ++slot;
    return slot;
  }

  decltype(list_known_types()) types_ = list_known_types();
  std::array<const KnownType*, 256> slots_{};
};

const KnownTypes& known_types() {
  static const KnownTypes types;
  return types;
}

[[gnu::always_inline]] inline const KnownType* find_type(MPI_Datatype handle) {
  const KnownType* const found = known_types().find(handle);
  if (found == nullptr || !found->has_default_kind) return found;
  int size = 0;
  require(PMPI_Type_size(handle, &size));
  return size == found->size ? found : nullptr;
}

struct Envelope {
  explicit Envelope(MPI_Datatype type) {
    std::array<int, 3> lengths{};
    std::array<MPI_Count, 3> long_lengths{};
    require(underneath.Type_get_envelope_c != nullptr
                ? underneath.Type_get_envelope_c(type, long_lengths.data(), &long_lengths[1], &large_counts,
                                                 &long_lengths[2], &combiner)
                : PMPI_Type_get_envelope(type, lengths.data(), &lengths[1], &lengths[2], &combiner));
  }

  [[nodiscard]] bool is_predefined() const {
    return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
           combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
  }

  int combiner = 0;
  MPI_Count large_counts = 0;
};

// Other derived types may put their parts in any order, even without gaps.
bool keeps_order(MPI_Datatype type, const Envelope& envelope) {
  if (envelope.combiner != MPI_COMBINER_CONTIGUOUS && envelope.combiner != MPI_COMBINER_DUP)
    return envelope.is_predefined();
  if (envelope.large_counts != 0) return false;
  int count = 0;
  MPI_Aint unused = 0;
  MPI_Datatype part = MPI_DATATYPE_NULL;
  require(PMPI_Type_get_contents(type, envelope.combiner == MPI_COMBINER_DUP ? 0 : 1, 0, 1, &count, &unused, &part));
  const Envelope inner(part);
  const bool result = keeps_order(part, inner);
  if (!inner.is_predefined()) require(PMPI_Type_free(&part));
  return result;
}

}  // namespace

std::optional<Reduction> reduction_for(MPI_Datatype type, MPI_Op op) {
  constexpr unsigned kWhole = kInteger | kFortranInteger;
  // Fortran compilers differ in which bits .true. has, and the bitwise operators keep whichever they are.
  static const std::array ops{KnownOp{MPI_SUM, UNISONO_SUM, kWhole | kFloat | kComplex},
                              KnownOp{MPI_MAX, UNISONO_MAX, kWhole | kFloat},
                              KnownOp{MPI_MIN, UNISONO_MIN, kWhole | kFloat},
                              KnownOp{MPI_PROD, UNISONO_PRODUCT, kWhole | kFloat | kComplex},
                              KnownOp{MPI_LAND, UNISONO_LOGICAL_AND, kInteger | kLogical},
                              KnownOp{MPI_LOR, UNISONO_LOGICAL_OR, kInteger | kLogical},
                              KnownOp{MPI_LXOR, UNISONO_LOGICAL_XOR, kInteger | kLogical},
                              KnownOp{MPI_LAND, UNISONO_BITWISE_AND, kFortranLogical},
                              KnownOp{MPI_LOR, UNISONO_BITWISE_OR, kFortranLogical},
                              KnownOp{MPI_LXOR, UNISONO_BITWISE_XOR, kFortranLogical},
                              KnownOp{MPI_BAND, UNISONO_BITWISE_AND, kWhole | kRaw},
                              KnownOp{MPI_BOR, UNISONO_BITWISE_OR, kWhole | kRaw},
                              KnownOp{MPI_BXOR, UNISONO_BITWISE_XOR, kWhole | kRaw},
                              KnownOp{MPI_MINLOC, UNISONO_MINLOC, kPair},
                              KnownOp{MPI_MAXLOC, UNISONO_MAXLOC, kPair}};
  const KnownType* const element = find_type(type);
  if (element == nullptr) return std::nullopt;
  const auto* const found = std::ranges::find_if(
      ops, [&](const KnownOp& one) { return one.handle == op && (one.families & element->family) != 0; });
  if (found == ops.end()) return std::nullopt;
  if (element->locator == nullptr) return Reduction{element->type, found->op, 1, element->alignment, false};
  return Reduction{element->type, element->locator(found->op == UNISONO_MAXLOC),
                   uint8_t(element->size / sizeof(int32_t)), element->alignment, element->size != element->extent};
}

bool is_known_to_begin_at_its_address(MPI_Datatype type) { return known_types().find(type) != nullptr; }

Shape::Shape(MPI_Datatype type) {
  if (const KnownType* const element = find_type(type)) {
    size = reach = element->size;
    extent = element->extent;
    is_dense = size == extent;
    is_padded = !is_dense;
    return;
  }
  if (type == MPI_DATATYPE_NULL || type == MPI_Datatype{}) throw BadArgument();
  MPI_Count lower_bound = 0;
  require(PMPI_Type_size_x(type, &size));
  require(PMPI_Type_get_extent_x(type, &lower_bound, &extent));
  require(PMPI_Type_get_true_extent_x(type, &first, &reach));
  is_dense = size == extent && size == reach && first == 0 && keeps_order(type, Envelope(type));
}

}  // namespace unisono::dropin
