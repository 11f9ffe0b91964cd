#include "mpi/peers.h"

#include <atomic>
#include <mutex>
#include <set>

#include "mpi/requests.h"

namespace unisono::dropin {
namespace {

using Owner = std::shared_ptr<Peers>;

struct Registry {
  Registry();

  int key = MPI_KEYVAL_INVALID;
  int error_code = 0;
  std::mutex mutex;
  std::set<Peers*> all;
};

std::atomic<Registry*> started = nullptr;
std::atomic<Peers*> world = nullptr;
std::atomic<uint64_t> freed = 0;

Registry& registry() {
  static Registry& one = *(started = new Registry);
  return one;
}

int forget(MPI_Comm comm, int /*key*/, void* value, void* /*context*/) {
  const std::unique_ptr<Owner> owner(static_cast<Owner*>(value));
  if (comm == MPI_COMM_WORLD) world = nullptr;
  ++freed;
  const std::scoped_lock lock(registry().mutex);
  registry().all.erase(owner->get());
  return MPI_SUCCESS;
}

Registry::Registry() {
  require(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, nullptr));
  // MPICH keeps a text only for the codes of a new class.
  int error_class = 0;
  require(PMPI_Add_error_class(&error_class));
  require(PMPI_Add_error_code(error_class, &error_code));
}

void set_up(Peers& peers, MPI_Comm comm) {
  std::array<char, MPI_MAX_OBJECT_NAME> name{};
  int length = 0;
  require(PMPI_Comm_get_name(comm, name.data(), &length));
  unisono_comm_options options{.size = sizeof options,
                               .name = length != 0 ? name.data() : "an MPI communicator",
                               .rank = peers.rank,
                               .rank_count = peers.size,
                               .context = &comm,
                               .mixed_placement = 1};
  options.all_gather = [](const void* mine, void* all, size_t bytes, void* context) {
    return PMPI_Allgather(mine, int(bytes), MPI_BYTE, all, int(bytes), MPI_BYTE, *static_cast<MPI_Comm*>(context));
  };
  options.idle = [](void* /*context*/) {
    advance_mpi();
    return 0;
  };
  unisono_comm* made = nullptr;
  check(unisono_comm_create(&options, &made));
  peers.unisono = Communicator::adopt(made);
}

Peers& attach(MPI_Comm comm) {
  auto owner = std::make_unique<Owner>(std::make_shared<Peers>());
  Peers& peers = **owner;
  int is_inter = 0;
  require(PMPI_Comm_rank(comm, &peers.rank));
  require(PMPI_Comm_size(comm, &peers.size));
  require(PMPI_Comm_test_inter(comm, &is_inter));
  if (is_inter != 0) require(PMPI_Comm_remote_size(comm, &peers.remote_size));
  require(PMPI_Comm_set_attr(comm, registry().key, owner.release()));
  const std::scoped_lock lock(registry().mutex);
  registry().all.insert(&peers);
  return peers;
}

// So that a program whose collectives are all nonblocking gains too.
int set_up_world(int code) {
  try {
    if (code == MPI_SUCCESS) peers_of(MPI_COMM_WORLD, true);
    return code;
  } catch (...) {
    return raise(MPI_COMM_WORLD, std::current_exception());
  }
}

}  // namespace

Peers& peers_of(MPI_Comm comm, bool may_set_up) {
  if (comm == MPI_COMM_WORLD && world != nullptr) return *world;
  // MPI gives a freed communicator's handle to the next, so this holds only until any is freed.
  thread_local struct {
    MPI_Comm comm;
    Peers* peers;
    uint64_t freed;
  } latest{};
  const uint64_t freed_so_far = freed;
  if (latest.peers != nullptr && latest.comm == comm && latest.freed == freed_so_far) return *latest.peers;
  Owner* owner = nullptr;
  int found = 0;
  require(PMPI_Comm_get_attr(comm, registry().key, &owner, &found));
  Peers& peers = found != 0 ? **owner : attach(comm);
  if (may_set_up && !peers.unisono && peers.remote_size == 0) {
    set_up(peers, comm);
    if (comm == MPI_COMM_WORLD) world = &peers;
  }
  if (peers.unisono) latest = {comm, &peers, freed_so_far};
  return peers;
}

int raise(MPI_Comm comm, const std::exception_ptr& failure) noexcept {
  try {
    std::rethrow_exception(failure);
  } catch (const MpiError& error) {
    return error.code;
  } catch (const std::exception& error) {
    const int code = started != nullptr ? started.load()->error_code : MPI_ERR_OTHER;
    PMPI_Add_error_string(code, std::string(error.what()).substr(0, MPI_MAX_ERROR_STRING - 1).c_str());
    PMPI_Comm_call_errhandler(comm, code);
    return code;
  }
}

}  // namespace unisono::dropin

using namespace unisono::dropin;

int MPI_Init(int* count, char*** arguments) { return set_up_world(PMPI_Init(count, arguments)); }

int MPI_Init_thread(int* count, char*** arguments, int wanted, int* given) {
  return set_up_world(PMPI_Init_thread(count, arguments, wanted, given));
}

// Programs may still make collective calls while MPI_COMM_SELF's attributes are deleted, so ours go last.
int MPI_Finalize() {
  const int code = PMPI_Finalize();
  ++freed;
  if (Registry* const known = started) {
    for (Peers* peers : known->all) peers->unisono = unisono::Communicator::adopt(nullptr);
  }
  return code;
}
