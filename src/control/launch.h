// Finds the other ranks: from an id, or from whatever started this process.
#pragma once

#include <memory>

#include "base/settings.h"
#include "control/exchange.h"

namespace unisono::impl {

unisono_id create_id(unisono_reach reach);

std::unique_ptr<Exchange> meet_by_id(const unisono_id& id, int rank, int size, const Settings& settings);

std::unique_ptr<Exchange> meet_by_environment(const Environment& environment, const Settings& settings);

}  // namespace unisono::impl
