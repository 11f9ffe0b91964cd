// Unisono's traffic between hosts, as point-to-point messages of the MPI underneath.
#pragma once

#include <unisono/unisono.h>

#include <vector>

#include "mpi/underneath.h"

namespace unisono::dropin {

// All communicators share two copies of MPI_COMM_WORLD, one for each channel, since MPI has few to give. A message has
// the tag that its receiver chose for the communicator.
class Transport {
 public:
  // All three are collective over MPI_COMM_WORLD. The second leaves no message unreceived, unless a call has failed.
  static void open();
  static void drain();
  static void close();
  // For collectives of the whole job that the program must not meet.
  static MPI_Comm private_world();

  // Collective over `comm`, whose ranks are these in MPI_COMM_WORLD.
  Transport(MPI_Comm comm, std::vector<int> world_ranks);
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  ~Transport();

  [[nodiscard]] unisono_transport functions();

 private:
  struct Transfer;

  void send(const void* data, int bytes, int peer, int channel, Transfer& transfer) const;
  void receive(int peer, Transfer& transfer) const;
  bool test(Transfer& transfer) const;

  std::vector<int> world_ranks_;
  std::vector<int> tags_;
  int own_tag_ = 0;
};

}  // namespace unisono::dropin
