#pragma once

#include <memory>

#include "transport/switchboard.h"

namespace unisono::impl {

std::unique_ptr<Channel> open_tcp_channel(Switchboard& switchboard, int peer, Lane lane);

}  // namespace unisono::impl
