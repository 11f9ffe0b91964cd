#pragma once

#include <memory>

#include "transport/channel.h"
#include "transport/doorbells.h"

namespace unisono::impl {

// A ring in shared memory for each lane and each ordered pair of a host's ranks. Only those in use take up memory.
class Rings {
 public:
  static size_t bytes_for(int seats);
  Rings(std::byte* memory, int seats, int own_seat, Doorbells doorbells)
      : memory_(memory), seats_(seats), own_seat_(own_seat), doorbells_(doorbells) {}

  [[nodiscard]] std::unique_ptr<Channel> open(int seat, Lane lane) const;

 private:
  std::byte* memory_;
  int seats_;
  int own_seat_;
  Doorbells doorbells_;
};

}  // namespace unisono::impl
