#include "windows/one_sided_window.h"

#include "cpu/copies.h"

namespace unisono::impl {

// Keeps the time of a wait for other ranks, and says who is late.
class OneSidedWindow::Vigil {
 public:
  Vigil(const OneSidedWindow& window, Collective name, Seconds timeout)
      : call_(CompositeCall(window.peers_.communicator(), name, timeout).as_wait()),
        no_links_(window.membership_, Rings(nullptr, 0, 0, window.membership_.doorbells), Lane::messages),
        watchdog_(window.membership_, no_links_,
                  Log(window.peers_.communicator().settings().log, window.membership_.roster.rank)) {}

  std::optional<Error> check(const std::vector<int>& awaited, Seconds stalled) {
    return watchdog_.check_time(call_, awaited, stalled, std::exchange(last_stall_, stalled));
  }

 private:
  Call call_;
  Links no_links_;
  Watchdog watchdog_;
  Seconds last_stall_{};
};

OneSidedWindow::OneSidedWindow(Communicator& parent, std::byte* memory, size_t count, unisono_type type,
                               const BlockingOptions& options)
    : parent_(parent.scheduler()),
      parents_memory_(parent.membership().memory),
      parents_failure_(parent.membership().failure),
      type_(type),
      timeout_(options.timeout),
      peers_(parent, memory, count, type, options),
      membership_(peers_.communicator().membership()),
      service_(
          peers_.communicator(), {memory, count * kTypes[type].size},
          [this](int rank) {
            ++peers_.all()[rank].inbound->signals;
            membership_.doorbells.ring(membership_.roster.local_rank, Lane::collectives);
          },
          peers_.all()[parent.rank()].is_on_gpu ? peers_.device() : nullptr) {
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (peers_.all()[rank].needs_service()) service_.add_peer(rank);
  }
  try {
    open_streams();
    service_.start();
  } catch (...) {
    membership_.failure.report(current_error());
    peers_.release_communicator().reset();
    throw;
  }
}

// The callbacks end with the communicator, and need the other members until then.
OneSidedWindow::~OneSidedWindow() { peers_.release_communicator().reset(); }

WindowPeer& OneSidedWindow::peer(int rank) {
  const std::span all = peers_.all();
  if (size_t(rank) >= all.size())
    fail(UNISONO_INVALID_ARGUMENT, "the peer is {}, but the ranks are 0 to {}", rank, all.size() - 1);
  return all[rank];
}

Scheduler::Attendance OneSidedWindow::attend() const {
  return Scheduler::Attendance(peers_.communicator().scheduler().lock());
}

void OneSidedWindow::follow_parent() const {
  if (parents_failure_.is_set()) membership_.failure.report(parents_failure_.error());
}

bool OneSidedWindow::has_closed(int rank) const {
  const WindowPeer& other = peers_.all()[rank];
  return other.needs_service() ? service_.has_heard_close(rank) : other.outbound->is_closed();
}

void OneSidedWindow::throw_if_unusable() const {
  membership_.throw_if_inherited();
  if (parents_failure_.is_set()) end_with(parents_failure_.error());
  if (membership_.failure.is_set()) end_with(membership_.failure.error());
}

Error OneSidedWindow::closed_by(int rank, Collective call) const {
  const Roster& roster = membership_.roster;
  return {UNISONO_RANK_LOST, fmt::format("{} destroyed its window, which rank {} needs for {}() on {}",
                                         roster.describe(rank), roster.rank, info(call).name, roster.quoted_name)};
}

void OneSidedWindow::tell_parent() const {
  if (const std::shared_ptr<Scheduler> parent = parent_.lock())
    parent->membership().failure.report(membership_.failure.error());
}

void OneSidedWindow::end_with(const Error& error) const {
  membership_.failure.report(error);
  tell_parent();
  membership_.is_failure_known = true;
  throw membership_.failure.error();
}

// Returns false if the peer has destroyed its window.
bool OneSidedWindow::ask(int rank, const WindowService::Command& command, std::byte* data, Seconds timeout) {
  constexpr std::array kNames{Collective::window_put, Collective::window_get, Collective::window_signal};
  const CompositeCall call(peers_.communicator(), kNames.at(size_t(command.kind)), or_default(timeout));
  try {
    const Scheduler::Attendance scheduler = attend();
    const std::shared_ptr<Request> request = service_.submit(call, rank, command, data);
    if (!request) return false;
    if (request->test()) return true;
    drive_until_done(scheduler, [&](std::optional<Seconds> stalled) {
      if (stalled) follow_parent();
      return progress_of(request->test(), false);
    });
    return true;
  } catch (...) {
    end_with(current_error());
  }
}

// In steps, since one copy by the kernel is limited to 2 GiB, and cannot be called off.
void OneSidedWindow::copy_by_kernel(Kind direction, int rank, uintptr_t address, std::span<std::byte> data) {
  constexpr size_t kStep = 64 * kMiB;
  const Roster& roster = membership_.roster;
  try {
    for (size_t done = 0; done < data.size(); done += kStep) {
      const std::span part = data.subspan(done, std::min(kStep, data.size() - done));
      if (direction == Kind::get) {
        if (peers_.kernel().read(rank, address + done, part)) continue;
      } else if (const std::scoped_lock lock(kernel_mutex_); peers_.kernel().write(rank, address + done, part)) {
        continue;
      }
      if (membership_.local.is_dead(roster.local_rank_of(rank))) throw roster.death_of(rank);
      fail(UNISONO_SYSTEM_ERROR, "the kernel refused a copy between rank {} and the window of {} in {}", roster.rank,
           roster.describe(rank), roster.quoted_name);
    }
  } catch (...) {
    end_with(current_error());
  }
}

void OneSidedWindow::transfer_on_host(const Transfer& transfer, Seconds timeout) {
  const WindowPeer& target = peers_.all()[transfer.peer];
  const size_t bytes = transfer.data.size();
  if (target.access == WindowAccess::served) {
    if (ask(transfer.peer, {transfer.kind, transfer.offset, bytes}, transfer.data.data(), timeout)) return;
  } else if (const WindowVisit visit(*target.outbound); visit) {
    if (target.access == WindowAccess::kernel)
      return copy_by_kernel(transfer.kind, transfer.peer, target.address + transfer.offset, transfer.data);
    const auto [to, from] = transfer.ends(target.mapped + transfer.offset);
    // The buffer may lie in a window itself.
    return overlap(to, from, bytes) ? void(std::memmove(to, from, bytes)) : copy_plain(to, from, bytes);
  }
  end_with(closed_by(transfer.peer, transfer.name()));
}

template <OneSidedWindow::Kind Direction>
void OneSidedWindow::transfer(const Range& range, const BlockingOptions& options) {
  throw_if_unusable();
  const WindowPeer& target = peer(range.peer);
  if (range.type != type_) {
    fail(UNISONO_INVALID_ARGUMENT, "the window is of {}, but the buffer of {}", kTypes[type_].name,
         is_type(range.type) ? kTypes[range.type].name : "no type");
  }
  if (range.offset > target.count || range.count > target.count - range.offset) {
    fail(UNISONO_INVALID_ARGUMENT, "{} elements at offset {} are outside the window of rank {}, which has {}",
         range.count, range.offset, range.peer, target.count);
  }
  const bool is_on_gpu = validate_window_buffer("buffer", range.data, range.count, type_);
  const size_t width = kTypes[type_].size;
  const Transfer checked{Direction, range.peer, range.offset * width, {range.data, range.count * width}};
  if (is_on_gpu || target.is_on_gpu || options.stream != nullptr || peers_.device() != nullptr)
    return transfer_with_gpu(checked, is_on_gpu, options);
  transfer_on_host(checked, options.timeout);
}

template void OneSidedWindow::transfer<OneSidedWindow::Kind::put>(const Range&, const BlockingOptions&);
template void OneSidedWindow::transfer<OneSidedWindow::Kind::get>(const Range&, const BlockingOptions&);

// A signal for a window that has gone is dropped, since nobody could wait for it.
void OneSidedWindow::signal_on_host(int rank, Seconds timeout) {
  const WindowPeer& target = peer(rank);
  if (target.access == WindowAccess::served) {
    ask(rank, {Kind::signal}, nullptr, timeout);
    return;
  }
  ++target.outbound->signals;
  membership_.doorbells.ring(target.local_rank, Lane::collectives);
}

void OneSidedWindow::signal(int rank, const BlockingOptions& options) {
  throw_if_unusable();
  if (options.stream != nullptr || peers_.device() != nullptr) return signal_with_gpu(rank, options);
  signal_on_host(rank, options.timeout);
}

void OneSidedWindow::wait(int rank, const BlockingOptions& options) {
  membership_.throw_if_inherited();
  if (options.stream != nullptr && enqueue_wait(rank, options)) return;
  WindowPeer& origin = peer(rank);
  for (Backoff backoff(membership_); !take_signal(origin);) {
    if (origin.is_served_here || !backoff.spin()) return wait_in_full(rank, or_default(options.timeout));
  }
}

void OneSidedWindow::wait_in_full(int rank, Seconds timeout) {
  WindowPeer& origin = peer(rank);
  Vigil vigil(*this, Collective::window_wait, timeout);
  // Commands from others keep the thread busy, but are no progress of this wait.
  const Stopwatch stopwatch;
  drive_until_done(attend(), [&](std::optional<Seconds> stalled) {
    // These are read first, since a rank may signal and then go.
    const bool has_failed = parents_failure_.is_set() || membership_.failure.is_set();
    const bool has_gone = has_closed(rank);
    if (take_signal(origin)) return Progress::done;
    if (has_failed) throw_if_unusable();
    if (has_gone) end_with(closed_by(rank, Collective::window_wait));
    if (stalled || stopwatch.elapsed() >= timeout) {
      if (const std::optional<Error> error = vigil.check({rank}, stopwatch.elapsed())) end_with(*error);
    }
    return Progress::stuck;
  });
}

// A copy waits for nobody, so this is short unless its process has been stopped, or its stream is late. What a stopped
// one was about to write through the kernel is revoked.
void OneSidedWindow::close_direct_ways() {
  const std::span all = peers_.all();
  for (WindowPeer& origin : all) {
    if (!origin.is_served_here) origin.inbound->users |= PairState::kClosed;
  }
  Vigil vigil(*this, Collective::window_destroy, timeout_);
  const Stopwatch stopwatch;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const WindowPeer& origin = all[rank];
    while (!origin.is_served_here && !origin.inbound->is_left_alone() &&
           !membership_.local.is_dead(origin.local_rank)) {
      std::this_thread::sleep_for(50us);
      const std::optional<Error> error = vigil.check({rank}, stopwatch.elapsed());
      if (!error || membership_.roster.is_in_this_process(rank)) continue;
      membership_.failure.report(*error);
      membership_.local.state(origin.local_rank).borrowed.bytes = 0;
      break;
    }
  }
}

void OneSidedWindow::close_service() {
  if (service_.is_idle() || membership_.failure.is_set()) return;
  Vigil vigil(*this, Collective::window_destroy, timeout_);
  const Scheduler::Attendance scheduler = attend();
  service_.close();
  drive_until_done(scheduler, [&](std::optional<Seconds> stalled) {
    if (service_.is_idle() || membership_.failure.is_set()) return Progress::done;
    if (!stalled) return Progress::stuck;
    follow_parent();
    if (const std::optional<Error> error = vigil.check(service_.open_peers(), *stalled))
      membership_.failure.report(*error);
    return Progress::stuck;
  });
}

void OneSidedWindow::destroy(std::unique_ptr<OneSidedWindow> window) {
  if (window->membership_.is_inherited()) {
    std::ignore = window.release();
    return;
  }
  window->follow_parent();
  const FailureState& failure = window->membership_.failure;
  const bool failed_before = failure.is_set();
  window->finish_streams();
  window->close_direct_ways();
  window->close_service();
  const std::optional<Error> news = !failed_before && failure.is_set() ? std::optional(failure.error()) : std::nullopt;
  if (news) window->tell_parent();
  // Also after a failure, since it releases the streams.
  Communicator::destroy(window->peers_.release_communicator());
  if (news) throw Error(*news);
}

void OneSidedWindow::leave_at_exit() {
  if (membership_.is_inherited() || !streams_are_done()) return;
  close_service();
  peers_.communicator().leave_at_exit();
}

}  // namespace unisono::impl
