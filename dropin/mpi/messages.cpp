// Point-to-point calls. The MPI underneath runs them all, and GPU buffers are staged through the host for it.

#include <unistd.h>

#include "mpi/intercept.h"

namespace unisono::dropin {
namespace {

template <class Pointer>
int pass_message(const Occasion& occasion, Pointer*& data, int count, MPI_Datatype type, int peer,
                 Callback<> hand_down) {
  if (is_plainly_on_host(data, type, count)) return hand_down();
  const auto stage = [&](Call& call) {
    call.stage(peer != MPI_PROC_NULL, std::is_const_v<Pointer> ? Use::read : Use::both, data, type, count);
    return 0;
  };
  return stage_and_hand_down(occasion, stage, hand_down);
}

}  // namespace

bool machine_has_gpu() {
  return cuda::driver() != nullptr || access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
}

// Elsewhere the program's calls go straight to the MPI, and cost nothing more.
bool messages_need_staging() {
  return machine_has_gpu() && (underneath.Query_cuda_support == nullptr || underneath.Query_cuda_support() == 0);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_WITH_REQUEST(name, Pointer, form)                                                       \
  int entry::name(Pointer data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,        \
                  MPI_Request* request) {                                                              \
    return pass_message({Function::none, Form::form, comm, request}, data, count, type, peer,          \
                        [&] { return underneath.name(data, count, type, peer, tag, comm, request); }); \
  }
#define DEFINE_SENDS(unused, name, iname)                                                             \
  int entry::name(const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm) { \
    return pass_message({Function::none, Form::blocking, comm, nullptr}, data, count, type, peer,     \
                        [&] { return underneath.name(data, count, type, peer, tag, comm); });         \
  }                                                                                                   \
  DEFINE_WITH_REQUEST(iname, const void*, nonblocking)                                                \
  DEFINE_WITH_REQUEST(name##_init, const void*, persistent)
// NOLINTEND(bugprone-macro-parentheses)

SENDS(DEFINE_SENDS, )
DEFINE_WITH_REQUEST(Irecv, void*, nonblocking)
DEFINE_WITH_REQUEST(Recv_init, void*, persistent)

int entry::Recv(void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Status* status) {
  return pass_message({Function::none, Form::blocking, comm, nullptr}, data, count, type, peer,
                      [&] { return underneath.Recv(data, count, type, peer, tag, comm, status); });
}

int entry::Sendrecv(const void* in, int in_count, MPI_Datatype in_type, int to, int in_tag, void* out, int out_count,
                    MPI_Datatype out_type, int from, int out_tag, MPI_Comm comm, MPI_Status* status) {
  const Occasion occasion{Function::none, Form::blocking, comm, nullptr};
  const auto hand_down = [&] {
    return underneath.Sendrecv(in, in_count, in_type, to, in_tag, out, out_count, out_type, from, out_tag, comm,
                               status);
  };
  return pass_message(occasion, in, in_count, in_type, to,
                      [&] { return pass_message(occasion, out, out_count, out_type, from, hand_down); });
}

int entry::Sendrecv_replace(void* data, int count, MPI_Datatype type, int to, int in_tag, int from, int out_tag,
                            MPI_Comm comm, MPI_Status* status) {
  return pass_message(
      {Function::none, Form::blocking, comm, nullptr}, data, count, type, to != MPI_PROC_NULL ? to : from,
      [&] { return underneath.Sendrecv_replace(data, count, type, to, in_tag, from, out_tag, comm, status); });
}

}  // namespace unisono::dropin
