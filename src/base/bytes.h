// Structs as bytes, for messages between ranks. Ranks agree on version and byte order before they send any.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.h"

namespace unisono::impl {

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

constexpr size_t divide_up(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }
constexpr size_t round_up(size_t value, size_t step) { return divide_up(value, step) * step; }
constexpr size_t round_down(size_t value, size_t step) { return value / step * step; }

// Each bit of the result depends on all of `word`, and no two words give the same. It guards against accident only.
constexpr uint64_t scramble(uint64_t word) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  word = (word ^ word >> 32) * kOdd;
  word = (word ^ word >> 29) * kOdd;
  return word ^ word >> 32;
}

// At least `bytes` inside `storage`, from the start of a cache line. It only ever grows, and keeps no content.
inline std::byte* aligned_room(std::vector<std::byte>& storage, size_t bytes) {
  if (storage.size() < bytes + kCacheLine) storage = std::vector<std::byte>(bytes + kCacheLine);
  return storage.data() + -reinterpret_cast<uintptr_t>(storage.data()) % kCacheLine;
}

template <class T>
std::string_view bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class... Values>
std::string pack(const Values&... values) {
  std::string bytes;
  (bytes.append(bytes_of(values)), ...);
  return bytes;
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(size_t count) {
    if (count > rest_.size()) fail(UNISONO_SYSTEM_ERROR, "a message from another rank is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <class T>
  T take() {
    static_assert(std::is_trivially_copyable_v<T>);
    T value;
    std::memcpy(static_cast<void*>(&value), take(sizeof value).data(), sizeof value);
    return value;
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

inline std::string pack_error(const Error& error) { return pack(error.status()) + error.what(); }

inline Error unpack_error(Reader reader) {
  const auto status = reader.take<unisono_status>();
  const bool known = status > UNISONO_OK && status <= UNISONO_INTERNAL_ERROR;
  return {known ? status : UNISONO_INTERNAL_ERROR, std::string(reader.rest())};
}

}  // namespace unisono::impl
