// UNISONO_TOKEN, for ranks that do not meet by hand: whatever else they share, it is part of their secret.
#pragma once

#include "base/keyed_hash.h"
#include "base/settings.h"

namespace unisono::impl {

// Zero if no token is set.
Secret token_secret(const Settings& settings);

// Neither the secret alone nor the token alone gives it.
Secret with_token(const Secret& secret, const Secret& token);

// Throws if traffic is to be encrypted and no token is set. Others can read what passes through `carrier`.
void require_token_to_encrypt(const Settings& settings, const char* carrier);

}  // namespace unisono::impl
