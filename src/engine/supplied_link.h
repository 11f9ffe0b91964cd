#pragma once

#include "membership/supplied_transport.h"
#include "transport/link.h"

namespace unisono::impl {

// A link over the caller's transport, which must outlive it.
std::unique_ptr<Link> open_supplied_link(const unisono_transport& transport, int peer);

}  // namespace unisono::impl
