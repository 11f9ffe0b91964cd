// The programs that start ranks.
#pragma once

#include <memory>

#include "bootstrap/noticeboard.h"

namespace unisono::impl {

std::unique_ptr<Noticeboard> join_torchrun(const Environment& environment, const Settings& settings);
std::unique_ptr<Noticeboard> join_pmi(const Environment& environment, const Settings& settings);
std::unique_ptr<Noticeboard> join_pmix(const Environment& environment, const Settings& settings);

// For `unisono info`.
std::string describe_pmix();

// Empty if it is not set.
std::string_view launcher_text(const Environment& environment, const char* name);
// A variable that a launcher must have set.
int launcher_number(const Environment& environment, const char* name);

}  // namespace unisono::impl
