#include "mpi/intercept.h"

#include "base/per_thread.h"
#include "mpi/polls.h"

namespace unisono::dropin {
namespace {

// Set-up blocks, which only a nonblocking call must not.
Verdict verdict_for(const Peers& peers, Form form) {
  if (peers.verdict == Verdict::served)
    return form == Form::blocking || peers.counterpart->serves_requests() ? Verdict::served
                                                                          : Verdict::request_between_hosts;
  return peers.verdict == Verdict::not_set_up && form != Form::nonblocking ? Verdict::served : peers.verdict;
}

inline int attempt(const Occasion& occasion, Peers& peers, Verdict verdict, bool copies, Callback<Call&> work,
                   Callback<> hand_down) {
  Call call(occasion, peers, verdict, copies);
  try {
    work(call);
  } catch (const BadArgument&) {
    call.hand_down(Verdict::bad_argument);
  } catch (const Call::Again& again) {
    return attempt(occasion, peers, again.verdict, again.copies, work, hand_down);
  }
  count_call(occasion.function, call.verdict());
  if (call.is_ours() && occasion.form == Form::blocking) is_mpi_behind.store(true, std::memory_order_relaxed);
  if (call.is_ours()) return MPI_SUCCESS;
  const int code = hand_down();
  if (code == MPI_SUCCESS) call.follow_underneath();
  return code;
}

bool is_usable(const Occasion& occasion) {
  return !is_null(occasion.comm) && (occasion.form == Form::blocking || occasion.request != nullptr);
}

}  // namespace

int stage_and_hand_down(const Occasion& occasion, Callback<Call&> work, Callback<> hand_down) noexcept {
  if (cuda::driver() == nullptr || !is_usable(occasion)) return hand_down();
  try {
    Peers peers(occasion.comm);
    return attempt({Function::none, occasion.form, occasion.comm, occasion.request}, peers, Verdict::no_world, false,
                   work, hand_down);
  } catch (...) {
    return raise(occasion.comm, std::current_exception());
  }
}

int intercept(const Occasion& occasion, Callback<Call&> work, Callback<> hand_down) noexcept {
  Verdict verdict = is_usable(occasion) ? job_verdict.load(std::memory_order_acquire) : Verdict::bad_argument;
  try {
    if (verdict == Verdict::served) {
      Peers& peers = peers_of(occasion.comm);
      verdict = verdict_for(peers, occasion.form);
      if (verdict == Verdict::served && occasion.is_known_to_be_lacking) verdict = Verdict::type_or_operator;
      if (verdict == Verdict::served || cuda::driver() != nullptr)
        return attempt(occasion, peers, verdict, false, work, hand_down);
      count_call(occasion.function, verdict);
      return hand_down();
    }
  } catch (...) {
    return raise(occasion.comm, std::current_exception());
  }
  count_call(occasion.function, verdict);
  return stage_and_hand_down(occasion, work, hand_down);
}

// They last until this thread's next such call. The MPIs that lack the large-count forms read them only at the start.
const int* Narrower::narrow_all(Integers values) {
  if (!values || is_null(comm_)) return nullptr;
  const Peers peers(comm_);
  std::vector<int>& array = impl::per_thread<std::array<std::vector<int>, 4>>().at(arrays_++);
  array.resize(is_local_ || peers.remote_size == 0 ? peers.size : peers.remote_size);
  for (size_t index = 0; index < array.size(); ++index) array[index] = narrow(values[index]);
  return array.data();
}

}  // namespace unisono::dropin
