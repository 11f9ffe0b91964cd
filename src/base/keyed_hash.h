#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace unisono::impl {

using Secret = std::array<uint64_t, 2>;

// Comes before any other use of OpenSSL.
void start_openssl();
// Throws, with OpenSSL's reason, unless `has_succeeded`.
void check_openssl(bool has_succeeded, std::string_view action);

// SipHash-2-4: proves knowledge of `key` without showing it.
uint64_t keyed_hash(const Secret& key, std::string_view message);

// HKDF with SHA-256. Secrets for different purposes tell nothing about each other.
Secret derive_secret(std::string_view text, std::string_view purpose = "job");

}  // namespace unisono::impl
