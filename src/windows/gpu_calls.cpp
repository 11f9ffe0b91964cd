// The calls of a window in which a GPU has a part. They go on the caller's stream where the peer can be reached without
// this thread. Otherwise the thread waits for the stream, and then acts as on the host.

#include "windows/one_sided_window.h"

namespace unisono::impl {
namespace {

Counter* as_counter(std::atomic<uint64_t>& word) { return reinterpret_cast<Counter*>(&word); }

}  // namespace

void OneSidedWindow::open_streams() {
  const Roster& roster = membership_.roster;
  if (peers_.device() == nullptr || !peers_.board() || roster.local_size() > kMostGpuLocalRanks) return;
  streams_ = &peers_.communicator().serve_window(peers_.device()->context(), peers_.board().used_pages(), watch_);
}

// On the monitor thread, since no thread of the program may ever look at a stream's wait.
void OneSidedWindow::watch_streams() {
  follow_parent();
  for (const int rank : membership_.roster.local_ranks) {
    const WindowPeer& origin = peers_.all()[rank];
    if (has_closed(rank) && origin.signals_taken > origin.inbound->signal_count())
      membership_.failure.report(closed_by(rank, Collective::window_wait));
  }
  if (!membership_.failure.is_set()) return;
  tell_parent();
  const std::shared_ptr<Scheduler> parent = parent_.lock();
  if (parent ? parent->membership().is_failure_known.load() : parents_failure_.is_set())
    membership_.is_failure_known = true;
}

Device* OneSidedWindow::device_for(std::span<const std::byte> on_gpu, void* stream) {
  Device* device = peers_.device();
  if (on_gpu.empty() && stream == nullptr) return device;
  if (device == nullptr) {
    const std::scoped_lock lock(late_device_mutex_);
    if (!late_device_) late_device_ = open_device(membership_.roster, on_gpu.data(), stream);
    device = late_device_.get();
  }
  device->admit_stream(stream);
  if (!on_gpu.empty()) device->admit_buffer("buffer", on_gpu.data(), on_gpu.size());
  return device;
}

bool OneSidedWindow::can_enqueue(int rank, void* stream) const {
  return stream != nullptr && streams_ != nullptr && rank != membership_.roster.rank &&
         peers_.all()[rank].access != WindowAccess::served;
}

// A stream can only write a count, and not add to it. So each step follows the last one for this peer, whichever stream
// that is on.
void OneSidedWindow::enqueue(WindowPeer& target, void* stream, WindowStreams::Step step) {
  PairState& state = *target.outbound;
  const std::scoped_lock lock(target.order);
  step.after = {&state.steps_done, target.steps};
  step.done = {&state.steps_done, target.steps + 1};
  if (step.signal.counter != nullptr) step.signal.value = ++target.signals_sent;
  streams_->enqueue(stream, step);
  ++target.steps;
  if (step.bytes != 0) state.last_copy = target.steps;
}

void OneSidedWindow::wait_for_stream(Collective name, Seconds timeout, const std::function<bool()>& is_done) {
  CompositeCall(peers_.communicator(), name, or_default(timeout)).wait_for("its stream", [&] {
    follow_parent();
    return is_done();
  });
}

// The result keeps other threads from enqueueing for this peer.
std::unique_lock<std::mutex> OneSidedWindow::catch_up(const Device& device, WindowPeer& target, Collective name,
                                                      const BlockingOptions& options) {
  wait_for_stream(name, options.timeout, device.mark(options.stream));
  std::unique_lock lock(target.order);
  wait_for_stream(name, options.timeout, [&] { return target.outbound->steps_done.lets_pass(target.steps); });
  return lock;
}

void OneSidedWindow::transfer_with_gpu(const Transfer& transfer, bool is_on_gpu, const BlockingOptions& options) {
  WindowPeer& target = peer(transfer.peer);
  const size_t bytes = transfer.data.size();
  const Device* const device = device_for(is_on_gpu ? transfer.data : std::span<std::byte>(), options.stream);
  const bool is_copy = bytes != 0 && target.access == WindowAccess::mapped && (is_on_gpu || target.is_on_gpu);
  const auto [to, from] = transfer.ends(is_copy ? target.mapped + transfer.offset : nullptr);
  if (is_copy && overlap(to, from, bytes))
    fail(UNISONO_INVALID_ARGUMENT, "the buffer overlaps the part of the window that it is copied to or from");
  try {
    const bool enqueues = can_enqueue(transfer.peer, options.stream) && (bytes == 0 || (is_on_gpu && target.is_on_gpu));
    if (!enqueues && device != nullptr) catch_up(*device, target, transfer.name(), options);
    if (!enqueues && !is_copy) return transfer_in_pieces(transfer, is_on_gpu ? device : nullptr, options.timeout);
    const WindowVisit visit(*target.outbound);
    if (!visit) throw closed_by(transfer.peer, transfer.name());
    if (enqueues) return enqueue(target, options.stream, {.to = to, .from = from, .bytes = bytes});
    device->copy(to, from, bytes);
  } catch (...) {
    end_with(current_error());
  }
}

// `device` is null if the buffer is the host's.
void OneSidedWindow::transfer_in_pieces(const Transfer& transfer, const Device* device, Seconds timeout) {
  constexpr size_t kPiece = WindowService::kLongestOnGpu;
  if (transfer.data.empty() || (device == nullptr && !peer(transfer.peer).is_on_gpu))
    return transfer_on_host(transfer, timeout);
  std::vector<std::byte> room(device != nullptr ? std::min(transfer.data.size(), kPiece) : 0);
  for (size_t done = 0; done < transfer.data.size(); done += kPiece) {
    const std::span own = transfer.data.subspan(done, std::min(kPiece, transfer.data.size() - done));
    const std::span on_host = device != nullptr ? std::span(room).first(own.size()) : own;
    if (device != nullptr && transfer.kind == Kind::put) device->copy(on_host.data(), own.data(), own.size());
    transfer_on_host({transfer.kind, transfer.peer, transfer.offset + done, on_host}, timeout);
    if (device != nullptr && transfer.kind == Kind::get) device->copy(own.data(), on_host.data(), own.size());
  }
}

void OneSidedWindow::signal_with_gpu(int rank, const BlockingOptions& options) {
  WindowPeer& target = peer(rank);
  const Device& device = *device_for({}, options.stream);
  try {
    if (can_enqueue(rank, options.stream))
      return enqueue(target, options.stream, {.signal = {as_counter(target.outbound->signals)}});
    const std::unique_lock lock = catch_up(device, target, Collective::window_signal, options);
    ++target.signals_sent;
    signal_on_host(rank, options.timeout);
  } catch (...) {
    end_with(current_error());
  }
}

// A stream that waits holds up others in its hardware queue. So it must not wait for what this process's own streams
// bring: the copies of the service, or another rank's calls.
bool OneSidedWindow::enqueue_wait(int rank, const BlockingOptions& options) {
  WindowPeer& origin = peer(rank);
  device_for({}, options.stream);
  if (!can_enqueue(rank, options.stream) || origin.is_served_here || !is_alone_in_process_) return false;
  if (take_signal(origin)) return true;
  throw_if_unusable();
  try {
    streams_->enqueue_wait(options.stream, rank, {as_counter(origin.inbound->signals), ++origin.signals_taken},
                           or_default(options.timeout));
  } catch (...) {
    end_with(current_error());
  }
  return true;
}

bool OneSidedWindow::streams_are_done() const {
  const auto is_done = [](const WindowPeer& target) { return target.outbound->steps_done.lets_pass(target.steps); };
  return !peers_.communicator().gpu_is_busy() && std::ranges::all_of(peers_.all(), is_done);
}

// Until then the streams may need the others' puts, and the others theirs.
void OneSidedWindow::finish_streams() {
  if (streams_ == nullptr) return;
  try {
    wait_for_stream(Collective::window_destroy, timeout_, [&] { return streams_are_done(); });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is the communicator's failure now.
  }
}

}  // namespace unisono::impl
