#pragma once

#include <memory>

#include "bootstrap/exchange.h"
#include "os/patience.h"

namespace unisono::impl {

// Set-up over the all-gather or the store in `options`.
std::unique_ptr<Exchange> bootstrap_by_callbacks(const unisono_comm_options& options, const Settings& settings);
std::unique_ptr<Exchange> bootstrap_by_callbacks(const unisono_comm_options& options, const Patience& patience);

}  // namespace unisono::impl
