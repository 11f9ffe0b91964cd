// How a job opens to newcomers, and the newcomer's side of growing.
#pragma once

#include "comm/derive.h"
#include "growth/entrance.h"

namespace unisono::impl {

// Collective, right after `first` was set up through `exchange`. Without an entrance, rank 0 finds one.
void open_to_newcomers(Communicator& first, Exchange& exchange, std::optional<Entrance> entrance);

// Waits until the members admit this process. `wish` is a job rank, or negative.
Successor join_job(Entrance entrance, int wish, const Settings& settings, std::string_view name);

}  // namespace unisono::impl
