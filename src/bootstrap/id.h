// An id is an invitation in the size of the public type.
#pragma once

#include <memory>

#include "base/settings.h"
#include "bootstrap/client.h"

namespace unisono::impl {

unisono_id create_id(unisono_reach reach, const Settings& settings);

// For a rank that will use the id itself, among ranks that try again after a failure. Whatever the reach, they meet at
// this process, so its death shows at once. A failed set-up does not wait to tell those that have not come.
unisono_id create_id_for_one_try(unisono_reach reach, const Settings& settings);

// Where the id leads. It starts no server, and takes none over.
BootstrapPlace place_of(const unisono_id& id, const Settings& settings);

std::unique_ptr<Exchange> bootstrap_by_id(const unisono_id& id, int rank, int size, const Settings& settings);

}  // namespace unisono::impl
