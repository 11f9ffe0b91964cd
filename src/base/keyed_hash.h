#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace unisono::impl {

using Secret = std::array<uint64_t, 2>;

// SipHash-2-4 (Aumasson and Bernstein): proves knowledge of `key` without showing it.
uint64_t keyed_hash(const Secret& key, std::string_view message);

Secret derive_secret(std::string_view text);

}  // namespace unisono::impl
