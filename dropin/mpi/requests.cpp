#include "mpi/requests.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "base/per_thread.h"
#include "mpi/polls.h"
#include "mpi/report.h"

namespace unisono::dropin {
namespace {

struct Failure {
  MPI_Comm comm;
  std::exception_ptr error;
};

// What a generalized request tells once it is complete. The request owns it.
struct Outcome {
  Failure failure;
  std::optional<MPI_Status> status;  // Of a call that was handed down.
  std::atomic<bool> is_to_be_cancelled = false;
};

// A persistent call. The program holds a request of MPI's that is never started, and for which each round's own stands
// in during a wait or a test.
struct Persistent {
  std::shared_ptr<Work> work;
  MPI_Request round = MPI_REQUEST_NULL;
};

struct Pending {
  [[nodiscard]] Work& work() { return shared ? *shared : own; }

  Work own;
  std::shared_ptr<Work> shared;  // In its place, for a round of a persistent call.
  MPI_Request request = MPI_REQUEST_NULL;
  Outcome* outcome = nullptr;
};

// Never destroyed: at exit, MPI may have gone.
struct Ledger {
  std::mutex mutex;  // Not held while MPI is called, which may lead back here.
  std::list<Pending> pending;
  std::map<MPI_Request, Persistent> persistent;
};

Ledger& ledger() {
  static Ledger& one = *new Ledger;
  return one;
}

constinit std::atomic<size_t> pending_count = 0;
constinit std::atomic<size_t> persistent_count = 0;
// The program's requests that are ours. While there is none, a wait or a test goes straight down.
constinit std::atomic<size_t> tracked_count = 0;
// MPI would give a generalized request's error to the handler of another communicator, so it passes by here.
Failure& seen() { return impl::per_thread<Failure>(); }

int describe(void* context, MPI_Status* status) {
  const Outcome& outcome = *static_cast<Outcome*>(context);
  if (outcome.failure.error) seen() = outcome.failure;
  if (outcome.status) {
    *status = *outcome.status;
    return status->MPI_ERROR = MPI_SUCCESS;
  }
  status->MPI_SOURCE = MPI_ANY_SOURCE;
  status->MPI_TAG = MPI_ANY_TAG;
  status->MPI_ERROR = MPI_SUCCESS;
  PMPI_Status_set_cancelled(status, 0);
  return PMPI_Status_set_elements(status, MPI_BYTE, 0);
}

MPI_Request start_request(Outcome* owned) {
  const auto release = [](void* context) {
    delete static_cast<Outcome*>(context);
    --tracked_count;
    return MPI_SUCCESS;
  };
  // The MPI may hold a lock here.
  const auto cancel = [](void* context, int /*complete*/) {
    static_cast<Outcome*>(context)->is_to_be_cancelled = true;
    return MPI_SUCCESS;
  };
  MPI_Request request = MPI_REQUEST_NULL;
  require(PMPI_Grequest_start(describe, release, cancel, owned, &request));
  ++tracked_count;
  return request;
}

bool is_complete(Pending& call) {
  Work& work = call.work();
  if (work.counterpart) return work.call.test();
  int done = 0;
  if (call.outcome->is_to_be_cancelled.exchange(false)) require(underneath.Cancel(&work.handed_down));
  require(underneath.Test(&work.handed_down, &done, &call.outcome->status.emplace()));
  return done != 0;
}

bool settle(Pending& call, bool waits) {
  try {
    if (waits) call.work().call.wait();
    if (!waits && !is_complete(call)) return false;
    call.work().chores.run_afterwards();
  } catch (...) {
    call.outcome->failure.error = std::current_exception();
  }
  PMPI_Grequest_complete(call.request);
  --pending_count;
  return true;
}

void poll() {
  if (pending_count == 0) return;
  Ledger& all = ledger();
  std::list<Pending> taken;
  std::unique_lock lock(all.mutex);
  taken.swap(all.pending);
  lock.unlock();
  taken.remove_if([](Pending& call) { return settle(call, false); });
  lock.lock();
  all.pending.splice(all.pending.begin(), taken);
}

// Waiting inside Unisono is quicker than polling it, and keeps the MPI underneath going as a blocking call does.
void finish_ours(int count, const MPI_Request* requests) {
  for (int index = 0; index < count && requests != nullptr && pending_count != 0; ++index) {
    Ledger& all = ledger();
    std::list<Pending> taken;
    std::unique_lock lock(all.mutex);
    const auto found = std::ranges::find(all.pending, requests[index], &Pending::request);
    if (found == all.pending.end() || !found->work().counterpart) continue;
    taken.splice(taken.end(), all.pending, found);
    lock.unlock();
    settle(taken.front(), true);
  }
}

MPI_Request add_pending(Pending call) {
  call.outcome = new Outcome{{call.work().comm, nullptr}};
  call.request = start_request(call.outcome);
  const std::scoped_lock lock(ledger().mutex);
  ++pending_count;
  return ledger().pending.emplace_back(std::move(call)).request;
}

// It stays until the program frees the request, which it cannot do while it uses it.
Persistent* find_persistent(const MPI_Request* request) {
  if (persistent_count == 0 || request == nullptr) return nullptr;
  const std::scoped_lock lock(ledger().mutex);
  const auto found = ledger().persistent.find(*request);
  return found != ledger().persistent.end() ? &found->second : nullptr;
}

// For its lifetime, the rounds of persistent calls take the place of the program's requests.
class Rounds {
 public:
  Rounds(int count, MPI_Request* requests) {
    for (int index = 0; index < count && persistent_count != 0 && requests != nullptr; ++index) {
      Persistent* const call = find_persistent(&requests[index]);
      if (call == nullptr || call->round == MPI_REQUEST_NULL) continue;
      swaps_.emplace_back(&requests[index], &call->round);
      std::swap(requests[index], call->round);
    }
  }
  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;
  ~Rounds() {
    for (const auto& [request, round] : swaps_) std::swap(*request, *round);
  }

 private:
  std::vector<std::pair<MPI_Request*, MPI_Request*>> swaps_;
};

int conclude(int code) {
  Failure& failure = seen();
  return failure.error ? raise(failure.comm, std::exchange(failure.error, nullptr)) : code;
}

template <class Test>
int test(int count, MPI_Request* requests, const Test& test_underneath) {
  if (tracked_count == 0) [[likely]]
    return test_underneath();
  const Rounds rounds(count, requests);
  poll();
  return conclude(test_underneath());
}

template <class Test>
int test_up_to_date(int* found, int count, MPI_Request* requests, const Test& test_underneath) {
  return poll_up_to_date(found, [&] { return test(count, requests, test_underneath); });
}

// For the calls that only look, and must not write to the program's array.
template <class Function, class... Results>
int look(Function* function, int count, const MPI_Request* requests, Results... results) {
  if (tracked_count == 0 || requests == nullptr || count < 0) return function(count, requests, results...);
  std::vector<MPI_Request> copy(requests, requests + count);
  return test(count, copy.data(), [&] { return function(count, copy.data(), results...); });
}

MPI_Status* status_at(MPI_Status* statuses, int index) {
  return statuses != MPI_STATUSES_IGNORE ? statuses + index : MPI_STATUS_IGNORE;
}

// For an MPI before 4.1, under a program that looks for those calls at run time and finds ours. An inactive persistent
// request cannot be told from a complete one.
int look_one_by_one(int count, const MPI_Request* requests, int most, int* found, int* indices, MPI_Status* statuses) {
  *found = std::count(requests, requests + count, MPI_REQUEST_NULL) == count ? MPI_UNDEFINED : 0;
  for (int index = 0; index < count && *found < most; ++index) {
    if (requests[index] == MPI_REQUEST_NULL) continue;
    int done = 0;
    const int code = entry::Request_get_status(requests[index], &done, status_at(statuses, *found));
    if (code != MPI_SUCCESS) return code;
    if (done != 0) indices[(*found)++] = index;
  }
  return MPI_SUCCESS;
}

enum class Awaits : uint8_t { all, some };

// MPI's own wait would never return while a request of ours is among those awaited.
template <class Test, class Wait>
int wait(Awaits awaits, int count, MPI_Request* requests, const Test& test_underneath, const Wait& wait_underneath) {
  if (tracked_count == 0) [[likely]]
    return wait_underneath();
  const Rounds rounds(count, requests);
  if (awaits == Awaits::all) finish_ours(count, requests);
  for (; pending_count != 0; sched_yield()) {
    int done = 0;
    poll();
    const int code = conclude(test_underneath(&done));
    if (done != 0 || code != MPI_SUCCESS) return code;
  }
  return conclude(wait_underneath());
}

int start_round(Persistent& call) {
  Work& work = *call.work;
  try {
    if (call.round != MPI_REQUEST_NULL) throw MpiError(MPI_ERR_REQUEST);
    work.chores.run_before();
    work.counterpart ? work.call.start() : require(underneath.Start(&work.handed_down));
    call.round = add_pending({.shared = call.work});
    return MPI_SUCCESS;
  } catch (...) {
    return raise(work.comm, std::current_exception());
  }
}

}  // namespace

// Testing an incomplete request drives every MPI. A probe does not, if a message is there or the communicator is local.
void advance_mpi() {
  MPI_Request request = start_request(new Outcome{});
  int done = 0;
  underneath.Test(&request, &done, MPI_STATUS_IGNORE);
  PMPI_Grequest_complete(request);
  underneath.Wait(&request, MPI_STATUS_IGNORE);
}

MPI_Request track(Work work) { return add_pending({.own = std::move(work)}); }

MPI_Request track_persistent(Work work) {
  MPI_Request request = MPI_REQUEST_NULL;
  require(underneath.Recv_init(nullptr, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, work.comm, &request));
  const std::shared_ptr<Work> shared(new Work(std::move(work)), [](Work* ended) {
    if (ended->handed_down != MPI_REQUEST_NULL) underneath.Request_free(&ended->handed_down);
    delete ended;
  });
  const std::scoped_lock lock(ledger().mutex);
  ledger().persistent[request] = {shared};
  ++persistent_count;
  return request;
}

int entry::Start(MPI_Request* request) {
  Persistent* const call = find_persistent(request);
  return call != nullptr ? start_round(*call) : underneath.Start(request);
}

int entry::Startall(int count, MPI_Request* requests) {
  if (persistent_count == 0 || requests == nullptr) return underneath.Startall(count, requests);
  int code = MPI_SUCCESS;
  for (int index = 0; index < count && code == MPI_SUCCESS; ++index) code = Start(&requests[index]);
  return code;
}

int entry::Request_free(MPI_Request* request) {
  if (Persistent* const found = find_persistent(request)) {
    Persistent call = std::move(*found);
    if (call.round != MPI_REQUEST_NULL) underneath.Request_free(&call.round);
    const std::scoped_lock lock(ledger().mutex);
    ledger().persistent.erase(*request);
    --persistent_count;
  }
  return underneath.Request_free(request);
}

int entry::Cancel(MPI_Request* request) {
  const Rounds rounds(1, request);
  return underneath.Cancel(request);
}

int entry::Test(MPI_Request* request, int* done, MPI_Status* status) {
  return test_up_to_date(done, 1, request, [&] { return underneath.Test(request, done, status); });
}

int entry::Testall(int count, MPI_Request* requests, int* done, MPI_Status* statuses) {
  return test_up_to_date(done, count, requests, [&] { return underneath.Testall(count, requests, done, statuses); });
}

int entry::Testany(int count, MPI_Request* requests, int* index, int* done, MPI_Status* status) {
  return test_up_to_date(done, count, requests,
                         [&] { return underneath.Testany(count, requests, index, done, status); });
}

int entry::Testsome(int count, MPI_Request* requests, int* found, int* indices, MPI_Status* statuses) {
  return test_up_to_date(found, count, requests,
                         [&] { return underneath.Testsome(count, requests, found, indices, statuses); });
}

int entry::Request_get_status(MPI_Request request, int* done, MPI_Status* status) {
  return test_up_to_date(done, 1, &request, [&] { return underneath.Request_get_status(request, done, status); });
}

int entry::Request_get_status_all(int count, const MPI_Request* requests, int* done, MPI_Status* statuses) {
  if (underneath.Request_get_status_all != nullptr)
    return look(underneath.Request_get_status_all, count, requests, done, statuses);
  *done = 1;
  int code = MPI_SUCCESS;
  for (int index = 0; index < count && *done != 0 && code == MPI_SUCCESS; ++index)
    code = Request_get_status(requests[index], done, status_at(statuses, index));
  return code;
}

int entry::Request_get_status_any(int count, const MPI_Request* requests, int* index, int* done, MPI_Status* status) {
  if (underneath.Request_get_status_any != nullptr)
    return look(underneath.Request_get_status_any, count, requests, index, done, status);
  int found = 0;
  *index = MPI_UNDEFINED;
  const int code = look_one_by_one(count, requests, 1, &found, index, status);
  *done = found != 0 ? 1 : 0;
  if (found != MPI_UNDEFINED) return code;
  if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = MPI_SUCCESS;
  return Request_get_status(MPI_REQUEST_NULL, done, status);
}

int entry::Request_get_status_some(int count, const MPI_Request* requests, int* found, int* indices,
                                   MPI_Status* statuses) {
  if (underneath.Request_get_status_some == nullptr)
    return look_one_by_one(count, requests, count, found, indices, statuses);
  return look(underneath.Request_get_status_some, count, requests, found, indices, statuses);
}

int entry::Wait(MPI_Request* request, MPI_Status* status) {
  return wait(
      Awaits::all, 1, request, [&](int* done) { return underneath.Test(request, done, status); },
      [&] { return underneath.Wait(request, status); });
}

int entry::Waitall(int count, MPI_Request* requests, MPI_Status* statuses) {
  return wait(
      Awaits::all, count, requests, [&](int* done) { return underneath.Testall(count, requests, done, statuses); },
      [&] { return underneath.Waitall(count, requests, statuses); });
}

int entry::Waitany(int count, MPI_Request* requests, int* index, MPI_Status* status) {
  return wait(
      Awaits::some, count, requests,
      [&](int* done) { return underneath.Testany(count, requests, index, done, status); },
      [&] { return underneath.Waitany(count, requests, index, status); });
}

int entry::Waitsome(int count, MPI_Request* requests, int* found, int* indices, MPI_Status* statuses) {
  const auto test_some = [&](int* done) {
    const int code = underneath.Testsome(count, requests, found, indices, statuses);
    *done = *found;
    return code;
  };
  return wait(Awaits::some, count, requests, test_some,
              [&] { return underneath.Waitsome(count, requests, found, indices, statuses); });
}

}  // namespace unisono::dropin
