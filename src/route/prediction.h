#pragma once

#include "base/settings.h"

namespace unisono::impl {

// The text of unisono_plan.
std::string predict(const unisono_scenario& scenario, const Settings& settings);

}  // namespace unisono::impl
