#include "base/keyed_hash.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include <memory>

#include "base/error.h"

namespace unisono::impl {
namespace {

OSSL_PARAM bytes_parameter(const char* name, std::string_view bytes) {
  return OSSL_PARAM_construct_octet_string(name, const_cast<char*>(bytes.empty() ? "" : bytes.data()), bytes.size());
}

}  // namespace

// The library's threads may still be at work while the process exits, so OpenSSL must not take itself down then.
void start_openssl() { check_openssl(OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1, "start"); }

void check_openssl(bool has_succeeded, std::string_view action) {
  if (has_succeeded) return;
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  fail(UNISONO_SYSTEM_ERROR, "OpenSSL cannot {}: {}", action, reason != nullptr ? reason : "it gives no reason");
}

uint64_t keyed_hash(const Secret& key, std::string_view message) {
  // Looked up once, since that takes locks, and a child of fork() hashes too.
  static EVP_MAC* const siphash = [] {
    start_openssl();
    EVP_MAC* const found = EVP_MAC_fetch(nullptr, "SIPHASH", "-fips");
    check_openssl(found != nullptr, "find SipHash");
    return found;
  }();
  const std::unique_ptr<EVP_MAC_CTX, void (*)(EVP_MAC_CTX*)> context(EVP_MAC_CTX_new(siphash), EVP_MAC_CTX_free);
  uint64_t hash = 0;
  size_t length = sizeof hash;
  const std::array parameters{OSSL_PARAM_construct_size_t(OSSL_MAC_PARAM_SIZE, &length), OSSL_PARAM_construct_end()};
  check_openssl(
      context &&
          EVP_MAC_init(context.get(), reinterpret_cast<const uint8_t*>(key.data()), sizeof key, parameters.data()) ==
              1 &&
          EVP_MAC_update(context.get(), reinterpret_cast<const uint8_t*>(message.data()), message.size()) == 1 &&
          EVP_MAC_final(context.get(), reinterpret_cast<uint8_t*>(&hash), &length, sizeof hash) == 1,
      "hash");
  return hash;
}

Secret derive_secret(std::string_view text, std::string_view purpose) {
  start_openssl();
  const std::unique_ptr<EVP_KDF, void (*)(EVP_KDF*)> hkdf(EVP_KDF_fetch(nullptr, "HKDF", nullptr), EVP_KDF_free);
  const std::unique_ptr<EVP_KDF_CTX, void (*)(EVP_KDF_CTX*)> context(EVP_KDF_CTX_new(hkdf.get()), EVP_KDF_CTX_free);
  const std::string material = "unisono:" + std::string(text);  // OpenSSL takes an empty key for a missing one.
  const std::array parameters{OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, const_cast<char*>("SHA256"), 0),
                              bytes_parameter(OSSL_KDF_PARAM_KEY, material),
                              bytes_parameter(OSSL_KDF_PARAM_INFO, purpose), OSSL_PARAM_construct_end()};
  Secret secret{};
  check_openssl(context && EVP_KDF_derive(context.get(), reinterpret_cast<uint8_t*>(secret.data()), sizeof secret,
                                          parameters.data()) == 1,
                "derive a key");
  return secret;
}

}  // namespace unisono::impl
