#include "mpi/peers.h"

#include <algorithm>

namespace unisono::dropin {
namespace {

constinit int peers_key = MPI_KEYVAL_INVALID;
constinit std::atomic<uint64_t> freed = 0;

int forget(MPI_Comm /*comm*/, int /*key*/, void* peers, void* /*context*/) {
  ++freed;
  delete static_cast<Peers*>(peers);
  return MPI_SUCCESS;
}

// Only the ranks of this job are known to have the drop-in.
Verdict first_verdict(const Peers& peers, MPI_Comm comm) {
  if (peers.remote_size != 0) return Verdict::intercommunicator;
  if (peers.size == 1) return Verdict::one_rank;
  return std::ranges::count(world_ranks_of(comm), MPI_UNDEFINED) != 0 ? Verdict::other_job : Verdict::not_set_up;
}

Peers& find_or_attach(MPI_Comm comm) {
  Peers* peers = nullptr;
  int found = 0;
  require(PMPI_Comm_get_attr(comm, peers_key, static_cast<void*>(&peers), &found));
  if (found != 0) return *peers;
  auto made = std::make_unique<Peers>(comm);
  made->verdict = first_verdict(*made, comm);
  require(PMPI_Comm_set_attr(comm, peers_key, made.get()));
  return *made.release();
}

}  // namespace

Peers::Peers(MPI_Comm comm) {
  int is_inter = 0;
  require(PMPI_Comm_rank(comm, &rank));
  require(PMPI_Comm_size(comm, &size));
  require(PMPI_Comm_test_inter(comm, &is_inter));
  if (is_inter != 0) require(PMPI_Comm_remote_size(comm, &remote_size));
}

void Peers::set_up(MPI_Comm comm) {
  if (verdict != Verdict::not_set_up) return;
  counterpart = Counterpart::set_up(comm);
  verdict = counterpart ? Verdict::served : Verdict::set_up_failed;
}

void begin_tracking_communicators() {
  require(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &peers_key, nullptr));
  world_peers = &find_or_attach(MPI_COMM_WORLD);
  world_peers->set_up(MPI_COMM_WORLD);
}

Peers& peers_of_other(MPI_Comm comm) {
  struct Known {
    MPI_Comm comm;
    Peers* peers;
  };
  // MPI gives a freed communicator's handle to the next, so this holds only until any is freed.
  thread_local struct {
    uint64_t freed;
    std::array<Known, 4> latest;
  } cache{};
  if (const uint64_t freed_so_far = freed; cache.freed != freed_so_far) cache = {freed_so_far, {}};
  for (const Known& known : cache.latest) {
    if (known.comm == comm) return *known.peers;
  }
  Peers& peers = find_or_attach(comm);
  std::shift_right(cache.latest.begin(), cache.latest.end(), 1);
  cache.latest.front() = {comm, &peers};
  return peers;
}

}  // namespace unisono::dropin
