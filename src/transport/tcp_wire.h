#pragma once

#include <memory>

#include "os/socket.h"
#include "transport/wire.h"

namespace unisono::impl {

// Ranks of one process that may use nothing but TCP have both ends of a connection. They receive from `other_end`.
std::unique_ptr<Wire> make_tcp_wire(Socket socket, Socket other_end = {});

}  // namespace unisono::impl
