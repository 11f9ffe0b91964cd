#pragma once

#include <memory>

#include "base/settings.h"
#include "bootstrap/exchange.h"

namespace unisono::impl {

// Set-up over the all-gather or the store in `options`.
std::unique_ptr<Exchange> bootstrap_by_callbacks(const unisono_comm_options& options, const Settings& settings);

}  // namespace unisono::impl
