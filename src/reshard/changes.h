// The difference between two versions of some elements, bit for bit.
//
// Each changed element is one byte that counts the unchanged ones before it, and then its new value. A byte of 255
// skips so many, and has no value.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace unisono::impl {

// Brings `last` up to date with `now`, and writes the changes to `out`, which is as long as both. Returns their length,
// or nothing if that would not be shorter.
std::optional<size_t> encode_changes(std::span<const std::byte> now, std::byte* last, size_t width, std::byte* out);

// Returns false if they are malformed.
[[nodiscard]] bool apply_changes(std::span<const std::byte> changes, size_t width, std::span<std::byte> elements);

// It guards against accident only. A change within one word always shows.
uint64_t fingerprint(std::span<const std::byte> bytes);

}  // namespace unisono::impl
