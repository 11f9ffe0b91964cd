#include "mpi/requests.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>

namespace unisono::dropin {
namespace {

struct Outcome {
  MPI_Comm comm;
  std::exception_ptr failure;
};

struct Pending {
  MPI_Request request;
  std::shared_ptr<Peers> peers;  // With `call`, or else there is only `underneath`.
  Request call;
  MPI_Request underneath;
  Epilogue epilogue;
  Outcome* outcome;  // The request's.
};

std::mutex mutex;
std::list<Pending> pending;
std::atomic<size_t> pending_count = 0;
// MPI would give a generalized request's error to the handler of another communicator, so it passes by here.
thread_local Outcome seen{};

int describe(void* context, MPI_Status* status) {
  if (static_cast<Outcome*>(context)->failure) seen = *static_cast<Outcome*>(context);
  status->MPI_SOURCE = MPI_ANY_SOURCE;
  status->MPI_TAG = MPI_ANY_TAG;
  status->MPI_ERROR = MPI_SUCCESS;
  PMPI_Status_set_cancelled(status, 0);
  return PMPI_Status_set_elements(status, MPI_BYTE, 0);
}

MPI_Request start_request(Outcome* owned) {
  const auto release = [](void* context) {
    delete static_cast<Outcome*>(context);
    return MPI_SUCCESS;
  };
  const auto cancel = [](void* /*context*/, int /*complete*/) { return MPI_SUCCESS; };
  MPI_Request request = MPI_REQUEST_NULL;
  require(PMPI_Grequest_start(describe, release, cancel, owned, &request));
  return request;
}

bool is_complete(Pending& call) {
  if (call.peers) return call.call.test();
  int done = 0;
  require(PMPI_Test(&call.underneath, &done, MPI_STATUS_IGNORE));
  return done != 0;
}

bool settle(Pending& call, bool waits) {
  try {
    if (waits) call.call.wait();
    if (!waits && !is_complete(call)) return false;
    for (const std::function<void()>& step : call.epilogue) step();
  } catch (...) {
    call.outcome->failure = std::current_exception();
  }
  PMPI_Grequest_complete(call.request);
  return true;
}

void poll() {
  if (pending_count == 0) return;
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (lock) pending_count -= pending.remove_if([](Pending& call) { return settle(call, false); });
}

// Waiting inside Unisono is quicker than polling it, and keeps the MPI underneath going as a blocking call does.
void finish_ours(int count, const MPI_Request* requests) {
  for (int index = 0; index < count && requests != nullptr && pending_count != 0; ++index) {
    std::list<Pending> taken;
    std::unique_lock lock(mutex);
    const auto found = std::ranges::find(pending, requests[index], &Pending::request);
    if (found == pending.end() || !found->peers) continue;
    taken.splice(taken.end(), pending, found);
    lock.unlock();
    settle(taken.front(), true);
    --pending_count;
  }
}

MPI_Request track(MPI_Comm comm, Pending call) {
  call.outcome = new Outcome{comm, nullptr};
  call.request = start_request(call.outcome);
  const std::scoped_lock lock(mutex);
  ++pending_count;
  return pending.emplace_back(std::move(call)).request;
}

int conclude(int code) { return seen.failure ? raise(seen.comm, std::exchange(seen.failure, nullptr)) : code; }

template <class Test>
int test(const Test& test_underneath) {
  poll();
  return conclude(test_underneath());
}

// MPI's own wait would never return while a request of ours is among those awaited.
template <class Test, class Wait>
int wait(const Test& test_underneath, const Wait& wait_underneath) {
  for (; pending_count != 0; sched_yield()) {
    int done = 0;
    const int code = test([&] { return test_underneath(&done); });
    if (done != 0 || code != MPI_SUCCESS) return code;
  }
  return conclude(wait_underneath());
}

}  // namespace

// Testing an incomplete request drives every MPI. A probe does not, if a message is there or the communicator is local.
void advance_mpi() {
  MPI_Request request = start_request(new Outcome{});
  int done = 0;
  PMPI_Test(&request, &done, MPI_STATUS_IGNORE);
  PMPI_Grequest_complete(request);
  PMPI_Wait(&request, MPI_STATUS_IGNORE);
}

MPI_Request track(MPI_Comm comm, std::shared_ptr<Peers> peers, Request call, Epilogue epilogue) {
  return track(comm, {.peers = std::move(peers), .call = std::move(call), .epilogue = std::move(epilogue)});
}

MPI_Request track(MPI_Comm comm, MPI_Request underneath, Epilogue epilogue) {
  return track(comm, {.underneath = underneath, .epilogue = std::move(epilogue)});
}

}  // namespace unisono::dropin

using unisono::dropin::finish_ours;
using unisono::dropin::test;
using unisono::dropin::wait;

int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  return test([&] { return PMPI_Test(request, done, status); });
}

int MPI_Testall(int count, MPI_Request* requests, int* done, MPI_Status* statuses) {
  return test([&] { return PMPI_Testall(count, requests, done, statuses); });
}

int MPI_Testany(int count, MPI_Request* requests, int* index, int* done, MPI_Status* status) {
  return test([&] { return PMPI_Testany(count, requests, index, done, status); });
}

int MPI_Testsome(int count, MPI_Request* requests, int* found, int* indices, MPI_Status* statuses) {
  return test([&] { return PMPI_Testsome(count, requests, found, indices, statuses); });
}

int MPI_Request_get_status(MPI_Request request, int* done, MPI_Status* status) {
  return test([&] { return PMPI_Request_get_status(request, done, status); });
}

int MPI_Wait(MPI_Request* request, MPI_Status* status) {
  finish_ours(1, request);
  return wait([&](int* done) { return PMPI_Test(request, done, status); }, [&] { return PMPI_Wait(request, status); });
}

int MPI_Waitall(int count, MPI_Request* requests, MPI_Status* statuses) {
  finish_ours(count, requests);
  return wait([&](int* done) { return PMPI_Testall(count, requests, done, statuses); },
              [&] { return PMPI_Waitall(count, requests, statuses); });
}

int MPI_Waitany(int count, MPI_Request* requests, int* index, MPI_Status* status) {
  return wait([&](int* done) { return PMPI_Testany(count, requests, index, done, status); },
              [&] { return PMPI_Waitany(count, requests, index, status); });
}

int MPI_Waitsome(int count, MPI_Request* requests, int* found, int* indices, MPI_Status* statuses) {
  const auto test_some = [&](int* done) {
    const int code = PMPI_Testsome(count, requests, found, indices, statuses);
    *done = *found;
    return code;
  };
  return wait(test_some, [&] { return PMPI_Waitsome(count, requests, found, indices, statuses); });
}
