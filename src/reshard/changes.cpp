#include "reshard/changes.h"

#include <array>
#include <bit>
#include <utility>

#include "base/bytes.h"
#include "reshard/widths.h"

namespace unisono::impl {
namespace {

constexpr size_t kLongestGap = 255;
constexpr size_t kMaskBits = 64;

uint64_t load_word(const std::byte* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Bit i says whether element i differs. Changes fall at random, so a branch for each would often be guessed wrong.
template <size_t Width>
uint64_t mask_of_changes(const std::byte* now, const std::byte* last, size_t count) {
  std::array<uint8_t, kMaskBits> differs{};
  const auto compare = [&](size_t index) {
    differs[index] = uint8_t{std::memcmp(now + index * Width, last + index * Width, Width) != 0};
  };
  // A constant count lets the compiler use vectors.
  if (count == kMaskBits) {
    for (size_t index = 0; index < kMaskBits; ++index) compare(index);
  } else {
    for (size_t index = 0; index < count; ++index) compare(index);
  }
  // The product's top byte collects the lowest bits of eight bytes.
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kCollector = 0x0102040810204080;
  uint64_t mask = 0;
  for (size_t first = 0; first < kMaskBits; first += 8)
    mask |= (load_word(reinterpret_cast<const std::byte*>(&differs[first])) * kCollector >> 56) << first;
  return mask;
}

template <size_t Width>
std::optional<size_t> encode_with(std::span<const std::byte> now, std::byte* last, std::byte* out) {
  const size_t count = now.size() / Width;
  size_t length = 0;
  size_t covered = 0;
  for (size_t first = 0; first < count; first += kMaskBits) {
    uint64_t mask =
        mask_of_changes<Width>(now.data() + first * Width, last + first * Width, std::min(kMaskBits, count - first));
    for (; mask != 0; mask &= mask - 1) {
      const size_t index = first + std::countr_zero(mask);
      size_t gap = index - std::exchange(covered, index + 1);
      if (length + gap / kLongestGap + 1 + Width >= now.size()) return std::nullopt;
      for (; gap >= kLongestGap; gap -= kLongestGap) out[length++] = std::byte{kLongestGap};
      out[length] = std::byte(gap);
      std::memcpy(out + length + 1, now.data() + index * Width, Width);
      std::memcpy(last + index * Width, now.data() + index * Width, Width);
      length += 1 + Width;
    }
  }
  return length;
}

}  // namespace

std::optional<size_t> encode_changes(std::span<const std::byte> now, std::byte* last, size_t width, std::byte* out) {
  const auto length =
      with_width(width, [&](auto fixed) { return encode_with<decltype(fixed)::value>(now, last, out); });
  if (!length) std::memcpy(last, now.data(), now.size());
  return length;
}

bool apply_changes(std::span<const std::byte> changes, size_t width, std::span<std::byte> elements) {
  return with_width(width, [&](auto fixed) {
    for (size_t read = 0, place = 0; read < changes.size();) {
      const auto gap = size_t(changes[read++]);
      place += gap * fixed;
      if (gap == kLongestGap) continue;
      if (read + fixed > changes.size() || place + fixed > elements.size()) return false;
      std::memcpy(&elements[place], &changes[read], fixed);
      read += fixed;
      place += fixed;
    }
    return true;
  });
}

// Each step is a bijection of its lane. The lanes hide the latency of the multiplication.
uint64_t fingerprint(std::span<const std::byte> bytes) {
  constexpr uint64_t kOdd = 0xd1342543de82ef95;
  std::array<uint64_t, 8> lanes{1, 2, 3, 4, 5, 6, 7, 8};
  const auto absorb = [&](const std::byte* line) {
    for (size_t lane = 0; lane < lanes.size(); ++lane)
      lanes[lane] = std::rotl((lanes[lane] ^ load_word(line + lane * sizeof(uint64_t))) * kOdd, 29) * kOdd;
  };
  for (; bytes.size() >= sizeof lanes; bytes = bytes.subspan(sizeof lanes)) absorb(bytes.data());
  std::array<std::byte, sizeof lanes> rest{};
  std::copy(bytes.begin(), bytes.end(), rest.begin());
  absorb(rest.data());
  uint64_t result = 0;
  for (const uint64_t lane : lanes) result = scramble(result ^ lane);
  return result;
}

}  // namespace unisono::impl
