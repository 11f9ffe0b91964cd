// The beginning and the end of the job.

#include "mpi/peers.h"
#include "mpi/roll_call.h"

namespace unisono::dropin {
namespace {

constinit bool any_uses_own_transport = false;

void end_job() {
  if (job_verdict.exchange(Verdict::no_world) != Verdict::served) return end_report(MPI_COMM_SELF);
  // Unisono's own connections end with the process, so this rank stays until the others have all that it sent.
  if (any_uses_own_transport) require(underneath.Barrier(Transport::private_world()));
  Counterpart::close_all();
  Transport::drain();
  end_report(Transport::private_world());
  Transport::close();
}

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, the latest first. So this runs after the program's own
// callbacks, which may still make collective calls, and while MPI still works.
int at_finalize(MPI_Comm /*comm*/, int /*key*/, void* roll_call, void* /*context*/) {
  delete static_cast<RollCall*>(roll_call);
  try {
    end_job();
  } catch (const std::exception&) {
    warn("MPI has refused a call while the drop-in was ending");
  }
  return MPI_SUCCESS;
}

void begin_job() {
  auto* const roll_call = new RollCall;
  int key = MPI_KEYVAL_INVALID;
  require(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_finalize, &key, nullptr));
  require(PMPI_Comm_set_attr(MPI_COMM_SELF, key, roll_call));
  if (!roll_call->all_answer()) {
    begin_report(MPI_COMM_SELF);
    job_verdict = Verdict::not_everywhere;
    return warn(
        "not every rank has the drop-in, so MPI itself runs all collectives. Preload it on every rank, or on none: a "
        "rank without it may have been sent an empty message with the highest tag on MPI_COMM_WORLD.");
  }
  Transport::open();
  begin_report(Transport::private_world());
  if (const std::string chosen = setting("UNISONO_MPI_TRANSPORT");
      !chosen.empty() && chosen != "mpi" && chosen != "own")
    warn("UNISONO_MPI_TRANSPORT is neither mpi nor own, and is taken as mpi");
  std::array any{int{uses_own_transport()}, int{machine_has_gpu()}};
  call_and_yield(underneath.Iallreduce, MPI_IN_PLACE, any.data(), int(any.size()), MPI_INT, MPI_MAX,
                 Transport::private_world());
  any_uses_own_transport = any[0] != 0;
  job_has_gpu = any[1] != 0;
  begin_tracking_communicators();
  job_verdict = Verdict::served;
}

// One way into an MPI may lead through another.
template <class Initialize>
int initialize(const Initialize& initialize_underneath) {
  static std::atomic_flag has_begun;
  if (has_begun.test_and_set()) return initialize_underneath();
  try {
    require(initialize_underneath());
    begin_job();
    return MPI_SUCCESS;
  } catch (...) {
    return raise(MPI_COMM_WORLD, std::current_exception());
  }
}

}  // namespace

int entry::Init(int* count, char*** arguments) {
  return initialize([&] { return underneath.Init(count, arguments); });
}

int entry::Init_thread(int* count, char*** arguments, int wanted, int* given) {
  return initialize([&] { return underneath.Init_thread(count, arguments, wanted, given); });
}

int entry::Finalize() { return underneath.Finalize(); }

}  // namespace unisono::dropin
