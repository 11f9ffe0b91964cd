#include "bootstrap/token.h"

#include "base/bytes.h"

namespace unisono::impl {

// The token that `unisono run` makes up is no user's choice, and must not keep the ranks of two such jobs apart.
Secret token_secret(const Settings& settings) {
  const bool is_made_up = settings.token.starts_with("unisono-run-") && !settings.encrypt;
  return settings.token.empty() || is_made_up ? Secret{} : derive_secret(settings.token);
}

Secret with_token(const Secret& secret, const Secret& token) {
  if (token == Secret{}) return secret;
  return {keyed_hash(token, pack('0', secret)), keyed_hash(token, pack('1', secret))};
}

void require_token_to_encrypt(const Settings& settings, const char* carrier) {
  if (!settings.encrypt || !settings.token.empty()) return;
  fail(
      UNISONO_INVALID_SETTING,
      "UNISONO_ENCRYPT is on, but the job's secret would travel through {} in the clear. Set UNISONO_TOKEN to the same "
      "secret on every rank.",
      carrier);
}

}  // namespace unisono::impl
