#pragma once

#include <memory>

#include "base/settings.h"
#include "bootstrap/exchange.h"

namespace unisono::impl {

// Finds the ranks that were started together with this process, by a launcher or by hand.
std::unique_ptr<Exchange> bootstrap_by_environment(const Environment& environment, const Settings& settings);

}  // namespace unisono::impl
