#include "mpi/counterpart.h"

#include <atomic>
#include <cmath>
#include <mutex>
#include <numeric>
#include <set>

#include "mpi/report.h"
#include "mpi/requests.h"

namespace unisono::dropin {
namespace {

struct Census {
  std::mutex mutex;
  std::set<Counterpart*> all;
};

Census& census() {
  static Census& one = *new Census;
  return one;
}

// Set-up can fail on one rank at any step. So before each, the ranks tell each other how they stand.
enum Standing : int { kGathers = 1, kHasFailed = 2, kIsReady = 4 };

int standings_of_all(MPI_Comm comm, int own) {
  call_and_yield(underneath.Iallreduce, MPI_IN_PLACE, &own, 1, MPI_INT, MPI_BOR, comm);
  return own;
}

int gather_for_set_up(const void* mine, void* all, size_t bytes, void* context) {
  MPI_Comm comm = *static_cast<MPI_Comm*>(context);
  try {
    if (standings_of_all(comm, kGathers) != kGathers) return MPI_ERR_OTHER;
    call_and_yield(underneath.Iallgather, mine, int(bytes), MPI_BYTE, all, int(bytes), MPI_BYTE, comm);
    return MPI_SUCCESS;
  } catch (const MpiError& error) {
    return error.code;
  }
}

bool takes_requests(unisono_comm* comm) {
  unisono_request* request = nullptr;
  const unisono_options options{.size = sizeof options, .persistent = 1, .request = &request};
  const unisono_status status = unisono_barrier(comm, &options);
  unisono_request_destroy(request);
  return status != UNISONO_UNSUPPORTED;
}

}  // namespace

bool uses_own_transport() { return setting("UNISONO_MPI_TRANSPORT") == "own"; }

std::vector<int> world_ranks_of(MPI_Comm comm) {
  int size = 0;
  require(PMPI_Comm_size(comm, &size));
  std::vector<int> ranks(size);
  std::vector<int> world_ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  if (comm == MPI_COMM_WORLD) return ranks;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  require(PMPI_Comm_group(comm, &group));
  require(PMPI_Comm_group(MPI_COMM_WORLD, &world));
  require(PMPI_Group_translate_ranks(group, size, ranks.data(), world, world_ranks.data()));
  require(PMPI_Group_free(&group));
  require(PMPI_Group_free(&world));
  return world_ranks;
}

Counterpart::Counterpart() {
  const std::scoped_lock lock(census().mutex);
  census().all.insert(this);
}

Counterpart::~Counterpart() {
  const std::scoped_lock lock(census().mutex);
  census().all.erase(this);
}

void Counterpart::close_all() {
  const std::scoped_lock lock(census().mutex);
  for (Counterpart* one : census().all) {
    one->second_ = Communicator::adopt(nullptr);
    one->unisono_ = Communicator::adopt(nullptr);
    one->transport_.reset();
  }
}

std::shared_ptr<Counterpart> Counterpart::set_up(MPI_Comm comm, bool is_for_one_call) {
  auto made = std::make_shared<Counterpart>();
  const unisono_transport transport = made->transport_.emplace(comm, world_ranks_of(comm)).functions();
  std::array<char, MPI_MAX_OBJECT_NAME> name{};
  int length = 0;
  require(PMPI_Comm_get_name(comm, name.data(), &length));
  // MPI lets a rank work alone for as long as it likes.
  unisono_comm_options options{.size = sizeof options,
                               .name = length != 0 ? name.data() : "an MPI communicator",
                               .timeout = setting("UNISONO_TIMEOUT").empty() ? INFINITY : 0,
                               .all_gather = gather_for_set_up,
                               .context = static_cast<void*>(&comm),
                               .mixed_placement = int{job_has_gpu},
                               .transport = uses_own_transport() ? nullptr : &transport,
                               .accepts_shorter = 1};
  options.idle = [](void* /*context*/) {
    advance_mpi();
    return 0;
  };
  require(PMPI_Comm_rank(comm, &options.rank));
  require(PMPI_Comm_size(comm, &options.rank_count));

  unisono_comm* handle = nullptr;
  const bool is_ready = unisono_comm_create(&options, &handle) == UNISONO_OK;
  std::string reason = is_ready ? "it failed on another rank" : unisono_last_error();
  made->unisono_ = Communicator::adopt(handle);
  int all = kGathers;
  while ((all & kGathers) != 0) all = standings_of_all(comm, is_ready ? kIsReady : kHasFailed);
  made->serves_requests_ = all == kIsReady && takes_requests(handle);
  if (made->serves_requests_ && !is_for_one_call) {
    const unisono_comm_options named{.size = sizeof named, .name = options.name};
    const bool has_second = unisono_comm_duplicate(made->get(), &named, &handle) == UNISONO_OK;
    if (!has_second) reason = unisono_last_error();
    made->second_ = Communicator::adopt(handle);
    all = standings_of_all(comm, has_second ? kIsReady : kHasFailed);
  }
  if (all == kIsReady) return made;
  static std::atomic_flag has_warned;
  if (options.rank == 0 && !has_warned.test_and_set())
    warn(std::string("set-up failed, so MPI itself runs the collectives of ") + options.name + ": " + reason);
  return nullptr;
}

}  // namespace unisono::dropin
