#include "support/reference.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>

namespace unisono::testing {
namespace {

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// A model says how one type is stored, drawn at random, and combined.

template <class T>
struct IntegerModel {
  using Stored = T;
  using Value = T;
  static T decode(T stored) { return stored; }
  static T encode(T value) { return value; }
  static T draw(Random& random) { return random() % 2 == 0 ? T(random()) : T(random() % 7 - 3); }
  static bool same(T left, T right) { return left == right; }
  static T average(T sum, int ranks) { return T(__int128_t{sum} / ranks); }

  static T combine(unisono_op op, T left, T right) {
    T wrapped = 0;
    switch (op) {
      case UNISONO_PRODUCT: std::ignore = __builtin_mul_overflow(left, right, &wrapped); return wrapped;
      case UNISONO_MIN: return std::min(left, right);
      case UNISONO_MAX: return std::max(left, right);
      case UNISONO_LOGICAL_AND: return bool(left) && bool(right);
      case UNISONO_LOGICAL_OR: return bool(left) || bool(right);
      case UNISONO_LOGICAL_XOR: return bool(left) != bool(right);
      case UNISONO_BITWISE_AND: return left & right;
      case UNISONO_BITWISE_OR: return left | right;
      case UNISONO_BITWISE_XOR: return left ^ right;
      default: std::ignore = __builtin_add_overflow(left, right, &wrapped); return wrapped;
    }
  }
};

struct BoolModel : IntegerModel<uint8_t> {
  static uint8_t draw(Random& random) { return random() % 2; }
  static uint8_t combine(unisono_op op, uint8_t left, uint8_t right) {
    return IntegerModel::combine(op, left, right) != 0 ? 1 : 0;
  }
};

template <class T>
struct FloatModel {
  using Stored = T;
  using Value = T;
  using Limits = std::numeric_limits<T>;
  static T decode(T stored) { return stored; }
  static T encode(T value) { return value; }
  static T average(T sum, int ranks) { return sum / T(ranks); }

  static T draw(Random& random) {
    const std::array special{
        T(0), T(1), Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
    const T sign = random() % 2 == 0 ? 1 : -1;
    const T ordinary = std::uniform_real_distribution<T>(0.25, 2)(random);
    switch (random() % 32) {
      case 0: return sign * pick(special, random);
      case 1: return sign * 0;
      case 2: return sign * ordinary * Limits::min();
      case 3: return sign * std::ldexp(ordinary, int(random() % 60) - 30);
      default: return sign * ordinary;
    }
  }

  static bool same(T left, T right) {
    return std::isnan(left) ? std::isnan(right) : left == right && std::signbit(left) == std::signbit(right);
  }

  static T combine(unisono_op op, T left, T right) {
    if (op == UNISONO_PRODUCT) return left * right;
    if (op != UNISONO_MIN && op != UNISONO_MAX) return left + right;
    if (std::isnan(left) || std::isnan(right)) return Limits::quiet_NaN();
    const bool left_is_lower = left < right || (left == right && std::signbit(left));
    return left_is_lower == (op == UNISONO_MIN) ? left : right;
  }
};

// Rounds by searching a table of all values.
template <class Bits, int Mantissa, bool HasInfinity>
struct NarrowModel : FloatModel<float> {
  using Stored = Bits;
  static constexpr unsigned kSign = 1U << (8 * sizeof(Bits) - 1);
  static constexpr unsigned kFirstNonFinite = HasInfinity ? kSign - (1U << Mantissa) : kSign - 1;

  // Up to and including the value that the first non-finite pattern would have if it were a number.
  static const std::vector<double>& magnitudes() {
    static const std::vector<double> table = [] {
      std::vector<double> values;
      const int bias = int(kSign >> Mantissa) / 2 - 1;
      for (unsigned bits = 0; bits <= kFirstNonFinite; ++bits) {
        const int exponent = int(bits >> Mantissa);
        const unsigned fraction = bits % (1U << Mantissa) + (exponent == 0 ? 0 : 1U << Mantissa);
        values.push_back(std::ldexp(fraction, std::max(exponent, 1) - bias - Mantissa));
      }
      return values;
    }();
    return table;
  }

  static float decode(Bits stored) {
    const unsigned magnitude = stored % kSign;
    float value = HasInfinity && magnitude == kFirstNonFinite ? Limits::infinity() : Limits::quiet_NaN();
    if (magnitude < kFirstNonFinite) value = float(magnitudes()[magnitude]);
    return stored >= kSign ? -value : value;
  }

  static Bits encode(float value) {
    if (std::isnan(value)) return kSign - 1;
    const std::vector<double>& table = magnitudes();
    const double magnitude = std::min<double>(std::abs(value), table.back());
    auto bits = unsigned(std::lower_bound(table.begin(), table.end(), magnitude) - table.begin());
    if (bits != 0) {
      const double middle = (table[bits - 1] + table[bits]) / 2;
      if (magnitude < middle || (magnitude == middle && bits % 2 == 1)) --bits;
    }
    return Bits(bits + (std::signbit(value) ? kSign : 0));
  }

  static Bits draw(Random& random) {
    switch (random() % 16) {
      case 0: return Bits(random());
      case 1: return Bits(random() & (kSign + (1U << Mantissa) - 1));
      default: return encode(FloatModel::draw(random));
    }
  }

  static bool same(Bits left, Bits right) { return FloatModel::same(decode(left), decode(right)); }
};

template <class T>
struct ComplexModel {
  using Part = FloatModel<T>;
  using Stored = std::array<T, 2>;
  using Value = Stored;
  static Value decode(Stored stored) { return stored; }
  static Stored encode(Value value) { return value; }
  static Stored draw(Random& random) { return {Part::draw(random), Part::draw(random)}; }
  static bool same(Stored left, Stored right) { return Part::same(left[0], right[0]) && Part::same(left[1], right[1]); }
  static Value average(Value sum, int ranks) { return {sum[0] / T(ranks), sum[1] / T(ranks)}; }
  static Value combine(unisono_op op, Value a, Value b) {
    if (op == UNISONO_PRODUCT) return {a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]};
    return {a[0] + b[0], a[1] + b[1]};
  }
};

template <class Part>
struct IndexedModel {
  struct Stored {
    typename Part::Stored value;
    int32_t index;
  };
  using Value = Stored;
  static Value decode(Stored stored) { return stored; }
  static Stored encode(Value value) { return value; }
  static Value average(Value value, int /*ranks*/) { return value; }
  static bool same(Stored left, Stored right) {
    return Part::same(left.value, right.value) && left.index == right.index;
  }

  static Stored draw(Random& random) {
    return {random() % 2 == 0 ? Part::draw(random) : typename Part::Stored(random() % 3), int32_t(random() % 100)};
  }

  static Value combine(unisono_op op, Value left, Value right) {
    if (Part::same(left.value, right.value)) return left.index <= right.index ? left : right;
    const auto best = Part::combine(op == UNISONO_MINLOC ? UNISONO_MIN : UNISONO_MAX, left.value, right.value);
    return Part::same(best, left.value) ? left : right;
  }
};

template <class Visit>
auto with_model(unisono_type type, const Visit& visit) {
  switch (type) {
    case UNISONO_INT8: return visit(IntegerModel<int8_t>());
    case UNISONO_UINT8: return visit(IntegerModel<uint8_t>());
    case UNISONO_INT16: return visit(IntegerModel<int16_t>());
    case UNISONO_UINT16: return visit(IntegerModel<uint16_t>());
    case UNISONO_INT32: return visit(IntegerModel<int32_t>());
    case UNISONO_UINT32: return visit(IntegerModel<uint32_t>());
    case UNISONO_INT64: return visit(IntegerModel<int64_t>());
    case UNISONO_UINT64: return visit(IntegerModel<uint64_t>());
    case UNISONO_FLOAT16: return visit(NarrowModel<uint16_t, 10, true>());
    case UNISONO_BFLOAT16: return visit(NarrowModel<uint16_t, 7, true>());
    case UNISONO_FLOAT32: return visit(FloatModel<float>());
    case UNISONO_FLOAT64: return visit(FloatModel<double>());
    case UNISONO_FLOAT8_E4M3: return visit(NarrowModel<uint8_t, 3, false>());
    case UNISONO_FLOAT8_E5M2: return visit(NarrowModel<uint8_t, 2, true>());
    case UNISONO_BOOL: return visit(BoolModel());
    case UNISONO_COMPLEX64: return visit(ComplexModel<float>());
    case UNISONO_COMPLEX128: return visit(ComplexModel<double>());
    case UNISONO_FLOAT32_INDEXED: return visit(IndexedModel<FloatModel<float>>());
    case UNISONO_FLOAT64_INDEXED: return visit(IndexedModel<FloatModel<double>>());
    case UNISONO_INT32_INDEXED: return visit(IndexedModel<IntegerModel<int32_t>>());
    default: return visit(IndexedModel<IntegerModel<int64_t>>());
  }
}

template <class Model>
typename Model::Value reduce_range(unisono_op op, std::span<const Bytes> inputs, size_t offset) {
  if (inputs.size() == 1) return Model::decode(load<typename Model::Stored>(&inputs[0][offset]));
  const size_t left = std::bit_floor(inputs.size() - 1);
  return Model::combine(op, reduce_range<Model>(op, inputs.first(left), offset),
                        reduce_range<Model>(op, inputs.subspan(left), offset));
}

}  // namespace

std::vector<unisono_type> all_types() {
  std::vector<unisono_type> types;
  for (int type = UNISONO_INT8; type <= UNISONO_INT64_INDEXED; ++type) types.push_back(unisono_type(type));
  return types;
}

std::vector<unisono_op> ops_of(unisono_type type) {
  if (type >= UNISONO_FLOAT32_INDEXED) return {UNISONO_MINLOC, UNISONO_MAXLOC};
  std::vector<unisono_op> ops{UNISONO_SUM, UNISONO_PRODUCT};
  if (type != UNISONO_BOOL) ops.push_back(UNISONO_AVERAGE);
  if (type <= UNISONO_BOOL) ops.insert(ops.end(), {UNISONO_MIN, UNISONO_MAX});
  if (type <= UNISONO_UINT64 || type == UNISONO_BOOL) {
    for (int op = UNISONO_LOGICAL_AND; op <= UNISONO_BITWISE_XOR; ++op) ops.push_back(unisono_op(op));
  }
  return ops;
}

Bytes random_elements(unisono_type type, size_t count, Random& random) {
  return with_model(type, [&]<class Model>(Model /*model*/) {
    Bytes bytes(count * sizeof(typename Model::Stored));
    for (size_t i = 0; i < count; ++i) {
      const typename Model::Stored element = Model::draw(random);
      std::memcpy(&bytes[i * sizeof element], &element, sizeof element);
    }
    // Padding would hold whatever was on the stack, and ranks that draw the same elements must get the same bytes.
    const bool padded = type == UNISONO_FLOAT64_INDEXED || type == UNISONO_INT64_INDEXED;
    for (size_t i = 0; i < count && padded; ++i) std::fill_n(&bytes[16 * i + 12], 4, std::byte{});
    return bytes;
  });
}

Bytes reference_reduce(unisono_type type, unisono_op op, std::span<const Bytes> inputs) {
  return with_model(type, [&]<class Model>(Model /*model*/) {
    Bytes result(inputs.front().size());
    for (size_t offset = 0; offset < result.size(); offset += sizeof(typename Model::Stored)) {
      auto value = reduce_range<Model>(op, inputs, offset);
      if (op == UNISONO_AVERAGE) value = Model::average(value, int(inputs.size()));
      const typename Model::Stored element = Model::encode(value);
      std::memcpy(&result[offset], &element, sizeof element);
    }
    return result;
  });
}

size_t first_difference(unisono_type type, std::span<const std::byte> left, std::span<const std::byte> right) {
  return with_model(type, [&]<class Model>(Model /*model*/) {
    using Stored = typename Model::Stored;
    size_t offset = 0;
    while (offset < left.size() && Model::same(load<Stored>(&left[offset]), load<Stored>(&right[offset]))) {
      offset += sizeof(Stored);
    }
    return offset / sizeof(Stored);
  });
}

}  // namespace unisono::testing
