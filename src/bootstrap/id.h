// An id names the place where the ranks of one communicator will meet, and holds its secret.
#pragma once

#include <memory>

#include "base/settings.h"
#include "bootstrap/exchange.h"

namespace unisono::impl {

unisono_id create_id(unisono_reach reach, const Settings& settings);

std::unique_ptr<Exchange> bootstrap_by_id(const unisono_id& id, int rank, int size, const Settings& settings);

}  // namespace unisono::impl
