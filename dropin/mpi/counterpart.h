#pragma once

#include <optional>
#include <unisono/unisono.hpp>

#include "mpi/transport.h"

namespace unisono::dropin {

// A Unisono communicator with the ranks of an MPI one.
class Counterpart {
 public:
  // Collective, and it blocks. Null on all ranks if it fails on any.
  static std::shared_ptr<Counterpart> set_up(MPI_Comm comm, bool is_for_one_call = false);
  // Ends all that are left, while MPI can still be called.
  static void close_all();

  Counterpart();
  Counterpart(const Counterpart&) = delete;
  Counterpart& operator=(const Counterpart&) = delete;
  ~Counterpart();

  [[nodiscard]] unisono_comm* get() const { return unisono_.get(); }
  // MPIs match nonblocking collectives apart from blocking ones, and programs lean on that, though the standard forbids
  // it.
  [[nodiscard]] unisono_comm* for_requests() const { return second_ ? second_.get() : unisono_.get(); }
  // Not over MPI's messages: nothing would advance a request while the program is in a call such as MPI_Recv.
  [[nodiscard]] bool serves_requests() const { return serves_requests_; }

 private:
  std::optional<Transport> transport_;
  Communicator unisono_ = Communicator::adopt(nullptr);
  Communicator second_ = Communicator::adopt(nullptr);
  bool serves_requests_ = false;
};

// MPI_UNDEFINED for a rank of another job.
std::vector<int> world_ranks_of(MPI_Comm comm);

bool uses_own_transport();
// On any rank. Only then can the ranks of a call differ in where their buffers are, which costs some calls a round.
inline constinit bool job_has_gpu = false;

}  // namespace unisono::dropin
