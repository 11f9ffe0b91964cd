#include "comm/gpu_joining.h"

#include "comm/arguments.h"
#include "engine/backoff.h"

namespace unisono::impl {

void GpuJoining::start(void* context) {
  const std::scoped_lock lock(mutex_);
  if (since_start_ || is_stopping_) return;
  thread_ = start_thread("unisono-join", [this, context] { run(context); });
  since_start_.emplace();
}

bool GpuJoining::is_overdue() const {
  constexpr Seconds kPatience = 5s;
  const std::scoped_lock lock(mutex_);
  return !all_have_come_ && since_start_ && since_start_->elapsed() > kPatience;
}

void GpuJoining::stop() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  std::thread thread = std::move(thread_);
  lock.unlock();
  if (thread.joinable()) thread.join();
}

Steps GpuJoining::pass(Collective direction, int first_peer, int peers, std::byte* data, size_t bytes, size_t stride) {
  // Between those of the subsets and those of the rendezvous.
  constexpr int kTag = Rendezvous::kFirstTag + 1;
  const Roster& roster = scheduler_.membership().roster;
  const Call whole({.collective = Collective::barrier});
  request_ = std::make_shared<Request>();
  for (int peer = first_peer; peer < first_peer + peers; ++peer) {
    std::byte* const place = data + peer * stride;
    Call call({.collective = direction, .in = place, .out = place, .count = bytes, .peer = peer, .tag = kTag});
    admit(call, roster.rank, roster.size());
    call.timeout = Membership::kAnyAge;
    call.is_optional = true;
    call.whole = &whole;
    request_->add(scheduler_, call, nullptr, {});
  }
  request_->start();
  while (!request_->is_complete()) co_yield Progress::stuck;
  scheduler_.membership().failure.throw_if_set();
}

Steps GpuJoining::gather(const void* mine, void* all, size_t bytes) {
  const Roster& roster = scheduler_.membership().roster;
  auto* const blocks = static_cast<std::byte*>(all);
  std::byte* const own = blocks + roster.rank * bytes;
  std::memcpy(own, mine, bytes);
  if (roster.rank == 0) {
    co_await pass(Collective::receive, 1, roster.size() - 1, blocks, bytes, bytes);
    co_await pass(Collective::send, 1, roster.size() - 1, blocks, roster.size() * bytes, 0);
  } else {
    co_await pass(Collective::send, 0, 1, own, bytes, 0);
    co_await pass(Collective::receive, 0, 1, blocks, roster.size() * bytes, 0);
  }
  all_have_come_ = true;
}

void GpuJoining::run(void* context) {
  const Membership& membership = scheduler_.membership();
  Steps steps = join_(context, [this](const void* mine, void* all, size_t bytes) { return gather(mine, all, bytes); });
  try {
    for (Stopwatch stalled; !is_stopping_ && !is_over_;) {
      membership.failure.throw_if_set();
      const Progress progress = steps.advance();
      is_over_ = progress == Progress::done;
      if (progress == Progress::moved) stalled = {};
      if (progress == Progress::stuck)
        std::this_thread::sleep_for(std::clamp<Seconds>(nap_after(stalled.elapsed()), 50us, 20ms));
    }
  } catch (...) {
    const Error error = current_error();
    membership.failure.report({error.status(), fmt::format("{} cannot set up its GPU for {}\n{}",
                                                           membership.roster.describe(membership.roster.rank),
                                                           membership.roster.quoted_name, error.what())});
  }
  membership.ring();
  // Its buffers are among the steps.
  if (!request_) return;
  request_->cancel();
  request_->finish();
}

}  // namespace unisono::impl
