#pragma once

#include <memory>

#include "base/time.h"
#include "control/exchange.h"

namespace unisono::impl {

// Set-up over the all-gather or the store in `options`.
std::unique_ptr<Exchange> meet_by_callbacks(const unisono_comm_options& options, Seconds timeout);

}  // namespace unisono::impl
