// Unisono for C++20: a thin header over unisono.h, which states each operation's contract.
//
//   unisono::Communicator world;
//   world.all_reduce(gradients, unisono::Op::sum);
//
// A buffer is any contiguous range. For GPU memory, pass std::span(pointer, count).
#pragma once

#include <unisono/unisono.h>

#include <bit>
#include <chrono>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>

namespace unisono {

class Error : public std::runtime_error {
 public:
  Error(unisono_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] unisono_status status() const noexcept { return status_; }

 private:
  unisono_status status_;
};

// Throws if a function of unisono.h failed.
inline void check(unisono_status status) {
  if (status != UNISONO_OK) throw Error(status, unisono_last_error());
}

enum class Op : int {
  sum = UNISONO_SUM,
  product = UNISONO_PRODUCT,
  min = UNISONO_MIN,
  max = UNISONO_MAX,
  average = UNISONO_AVERAGE,
  logical_and = UNISONO_LOGICAL_AND,
  logical_or = UNISONO_LOGICAL_OR,
  logical_xor = UNISONO_LOGICAL_XOR,
  bitwise_and = UNISONO_BITWISE_AND,
  bitwise_or = UNISONO_BITWISE_OR,
  bitwise_xor = UNISONO_BITWISE_XOR,
  minloc = UNISONO_MINLOC,
  maxloc = UNISONO_MAXLOC,
};

// Element types that C++20 lacks, as plain storage.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};
struct Float8E4M3 {
  std::uint8_t bits;
};
struct Float8E5M2 {
  std::uint8_t bits;
};
template <class T>
struct Indexed {
  T value;
  std::int32_t index;
};

// Specialize this for a type of your own:
//   template <> struct unisono::TypeOf<__half> : unisono::TypeIs<UNISONO_FLOAT16> {};
template <class T>
struct TypeOf {};

template <unisono_type Type>
using TypeIs = std::integral_constant<unisono_type, Type>;

template <std::integral T>
struct TypeOf<T>
    : TypeIs<unisono_type((std::is_signed_v<T> ? UNISONO_INT8 : UNISONO_UINT8) + 2 * std::countr_zero(sizeof(T)))> {
  static_assert(sizeof(T) <= sizeof(std::int64_t));
};
// clang-format off
template <> struct TypeOf<bool> : TypeIs<UNISONO_BOOL> {};
template <> struct TypeOf<std::byte> : TypeIs<UNISONO_UINT8> {};
template <> struct TypeOf<float> : TypeIs<UNISONO_FLOAT32> {};
template <> struct TypeOf<double> : TypeIs<UNISONO_FLOAT64> {};
template <> struct TypeOf<Float16> : TypeIs<UNISONO_FLOAT16> {};
template <> struct TypeOf<BFloat16> : TypeIs<UNISONO_BFLOAT16> {};
template <> struct TypeOf<Float8E4M3> : TypeIs<UNISONO_FLOAT8_E4M3> {};
template <> struct TypeOf<Float8E5M2> : TypeIs<UNISONO_FLOAT8_E5M2> {};
template <> struct TypeOf<std::complex<float>> : TypeIs<UNISONO_COMPLEX64> {};
template <> struct TypeOf<std::complex<double>> : TypeIs<UNISONO_COMPLEX128> {};
template <> struct TypeOf<Indexed<float>> : TypeIs<UNISONO_FLOAT32_INDEXED> {};
template <> struct TypeOf<Indexed<double>> : TypeIs<UNISONO_FLOAT64_INDEXED> {};
template <> struct TypeOf<Indexed<std::int32_t>> : TypeIs<UNISONO_INT32_INDEXED> {};
template <> struct TypeOf<Indexed<std::int64_t>> : TypeIs<UNISONO_INT64_INDEXED> {};
// clang-format on

template <class T>
concept Element = requires { TypeOf<T>::value; };

template <class R>
concept Buffer =
    std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && Element<std::ranges::range_value_t<R>>;

// A buffer that is written. A temporary container is none, since the result would go with it.
template <class R>
concept Output =
    Buffer<R> && std::ranges::borrowed_range<R> && std::ranges::output_range<R, std::ranges::range_value_t<R>>;

template <class R, class Out>
concept InputFor = Buffer<R> && std::same_as<std::ranges::range_value_t<R>, std::ranges::range_value_t<Out>>;

using Seconds = std::chrono::duration<double>;

enum class Memory : int { detect = UNISONO_MEMORY_DETECT, host = UNISONO_MEMORY_HOST, cuda = UNISONO_MEMORY_CUDA };

// See unisono_options.
struct Options {
  void* stream = nullptr;
  Seconds timeout{};
  Memory memory = Memory::detect;
};

// See unisono_comm_options.
struct CommunicatorOptions {
  const char* name = nullptr;
  Seconds timeout{};
};

using Id = unisono_id;

enum class Reach : int { this_host = UNISONO_THIS_HOST };

inline Id create_id(Reach reach = Reach::this_host) {
  Id id;
  check(unisono_id_create(unisono_reach(reach), &id));
  return id;
}

namespace detail {

template <class R>
inline constexpr unisono_type kTypeOf = TypeOf<std::ranges::range_value_t<R>>::value;

// Lives to the end of the full expression that makes the call.
class NativeOptions {
 public:
  explicit NativeOptions(const Options& options)
      : native_{sizeof native_, options.stream, options.timeout.count(), unisono_memory(options.memory)} {}
  [[nodiscard]] const unisono_options* get() const { return &native_; }

 private:
  unisono_options native_;
};

inline void require_length(const char* buffer, std::size_t length, std::size_t needed) {
  if (length == needed) return;
  throw Error(UNISONO_INVALID_ARGUMENT, std::string("unisono: the ") + buffer + " has " + std::to_string(length) +
                                            " elements, but the call needs " + std::to_string(needed));
}

}  // namespace detail

// NOLINTBEGIN(readability-make-member-function-const): a call changes the state behind the handle.
class Communicator {
 public:
  // The ranks that the launcher started. Collective, as are the next.
  Communicator() : Communicator(CommunicatorOptions{}) {}
  explicit Communicator(const CommunicatorOptions& options) { create(native(options)); }

  Communicator(const Id& id, int rank, int size, const CommunicatorOptions& options = {}) {
    unisono_comm_options chosen = native(options);
    chosen.rank = rank;
    chosen.rank_count = size;
    chosen.id = &id;
    create(chosen);
  }

  [[nodiscard]] unisono_comm* get() const noexcept { return comm_.get(); }
  [[nodiscard]] int rank() const noexcept { return unisono_comm_rank(get()); }
  [[nodiscard]] int size() const noexcept { return unisono_comm_size(get()); }

  // Throws the failure that ended the communicator, if any. See unisono_comm_check.
  void check() const { unisono::check(unisono_comm_check(get())); }

  // Destroys it now, and throws what the destructor would drop.
  void close() { unisono::check(unisono_comm_destroy(comm_.release())); }

  template <Output Out, InputFor<Out> In>
  void all_reduce(const In& in, Out&& out, Op op, const Options& options = {}) {
    detail::require_length("output", std::ranges::size(out), std::ranges::size(in));
    unisono::check(unisono_all_reduce(get(), std::ranges::data(in), std::ranges::data(out), std::ranges::size(in),
                                      detail::kTypeOf<In>, unisono_op(op), detail::NativeOptions(options).get()));
  }

  template <Output Data>
  void all_reduce(Data&& data, Op op, const Options& options = {}) {
    all_reduce(data, data, op, options);
  }

  template <Element T>
  [[nodiscard]] T all_reduce(T value, Op op) {
    all_reduce(std::span(&value, 1), op, {.memory = Memory::host});
    return value;
  }

  template <Output Out, InputFor<Out> In>
  void reduce_scatter(const In& in, Out&& out, Op op, const Options& options = {}) {
    detail::require_length("input", std::ranges::size(in), std::ranges::size(out) * size());
    unisono::check(unisono_reduce_scatter(get(), std::ranges::data(in), std::ranges::data(out), std::ranges::size(out),
                                          detail::kTypeOf<In>, unisono_op(op), detail::NativeOptions(options).get()));
  }

  template <Output Out, InputFor<Out> In>
  void all_gather(const In& in, Out&& out, const Options& options = {}) {
    detail::require_length("output", std::ranges::size(out), std::ranges::size(in) * size());
    unisono::check(unisono_all_gather(get(), std::ranges::data(in), std::ranges::data(out), std::ranges::size(in),
                                      detail::kTypeOf<In>, detail::NativeOptions(options).get()));
  }

  template <Output Out, InputFor<Out> In>
  void all_to_all(const In& in, Out&& out, const Options& options = {}) {
    const std::size_t count = std::ranges::size(in) / size();
    detail::require_length("input", std::ranges::size(in), count * size());
    detail::require_length("output", std::ranges::size(out), count * size());
    unisono::check(unisono_all_to_all(get(), std::ranges::data(in), std::ranges::data(out), count, detail::kTypeOf<In>,
                                      detail::NativeOptions(options).get()));
  }

  template <Output Data>
  void broadcast(Data&& data, int root, const Options& options = {}) {
    unisono::check(unisono_broadcast(get(), std::ranges::data(data), std::ranges::size(data), detail::kTypeOf<Data>,
                                     root, detail::NativeOptions(options).get()));
  }

  template <Element T>
  [[nodiscard]] T broadcast(T value, int root) {
    broadcast(std::span(&value, 1), root, {.memory = Memory::host});
    return value;
  }

  void barrier(const Options& options = {}) {
    unisono::check(unisono_barrier(get(), detail::NativeOptions(options).get()));
  }

 private:
  struct Destroyer {
    void operator()(unisono_comm* comm) const noexcept { unisono_comm_destroy(comm); }
  };

  static unisono_comm_options native(const CommunicatorOptions& options) {
    unisono_comm_options result{};
    result.size = sizeof result;
    result.name = options.name;
    result.timeout = options.timeout.count();
    return result;
  }

  void create(const unisono_comm_options& options) {
    unisono_comm* comm = nullptr;
    unisono::check(unisono_comm_create(&options, &comm));
    comm_.reset(comm);
  }

  std::unique_ptr<unisono_comm, Destroyer> comm_;
};
// NOLINTEND(readability-make-member-function-const)

}  // namespace unisono
